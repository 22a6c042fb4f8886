groups:
  - name: twinseal
    rules:
      - alert: TwinsealServiceDown
        expr: up{job=~"twinseal-(gateway|keyserver)"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer"
          action: Start it. Mail waits in the MTA's queue meanwhile.

      # A restart defers a few messages, which the MTA's next try delivers.
      - alert: TwinsealMailDeferred
        expr: sum by (direction) (increase(twinseal_messages_total{outcome="deferred"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The gateway keeps deferring {{ $labels.direction }} mail"
          action: Its log gives the reason for each recipient.

      - alert: TwinsealLookupsFailing
        expr: sum by (instance) (increase(twinseal_lookups_total{result="failed"}[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot look up keys"
          action: Run `twinseal check --live`. Mail that needs a key waits meanwhile.

      # People are reminded by mail, so only the keys that a whole domain depends on count.
      - alert: TwinsealKeyExpiring
        expr: min by (kind) (twinseal_key_expiry_days{kind!="person"}) < 30
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} key has under 30 days left"
          action: Rotate it, or import its successor. Once it has expired, mail that needs it is refused.

      - alert: TwinsealSignatureFailed
        expr: sum by (instance) (increase(twinseal_verdicts_total{verdict="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} received mail that was altered or forged"
          action: It was delivered still sealed. The log names its sender.

      # Only if a running gateway's policy has forbidden it for longer than the counted period.
      - alert: TwinsealPlaintextLeaving
        expr: >-
          sum by (instance, origin, treatment) (increase(twinseal_recipients_total{
            treatment=~"plain|tls", outcome="delivered"}[15m])) > 0
          and on (origin, treatment)
          (twinseal_unsealed_allowed == 0 and max_over_time(twinseal_unsealed_allowed[20m]) == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.instance }} sent {{ $labels.origin }} mail unsealed, though a gateway has
            no rule with without_key = {{ $labels.treatment }} for it
          action: Give every gateway the same gateway.toml, and reload them. The log names the mail.

      - alert: TwinsealLinkStoreNearlyFull
        expr: max(twinseal_link_store_used_bytes / twinseal_link_store_quota_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The link store is over 90% full"
          action: Raise links.quota_bytes in keyserver.toml. Once it is full, mail for links waits.

      - alert: TwinsealLdapSyncFailing
        expr: max(twinseal_ldap_sync_failed) > 0
        labels: {severity: warning}
        annotations:
          summary: "The LDAP synchronization failed, or would have removed suspiciously much"
          action: Run `twinseal users status`. Mail flows with the previous copy meanwhile.

      - alert: TwinsealLdapSyncOverdue
        expr: max(twinseal_ldap_sync_age_seconds / (twinseal_ldap_sync_interval_seconds > 0)) > 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Users and groups have missed three LDAP synchronizations"
          action: Run `twinseal users sync --dry-run`.

      - alert: TwinsealGroupUnknown
        expr: max(twinseal_gateway_unknown_groups) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A rule names a group that the company directory lacks"
          action: Run `twinseal check`, which names it. Mail that depends on the rule waits meanwhile.
