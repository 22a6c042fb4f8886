# For `promtool test rules`. Each alert has a case that fires it, and a similar one that must not.
rule_files: [../../../deploy/twinseal_deploy/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: fires for a service that stays down, not for a restart or a load test client
    interval: 1m
    input_series:
      - {series: 'up{job="twinseal-gateway", instance="a"}', values: 1 0x9}
      - {series: 'up{job="twinseal-keyserver", instance="b"}', values: 1 1 1 1 0 1x5}
      - {series: 'up{job="twinseal-sender", instance="c"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="TwinsealServiceDown", instance="a"}', value: 1}]

  - name: fires for sustained deferrals, not for one burst
    interval: 1m
    input_series:
      - {series: 'twinseal_messages_total{direction="outbound", outcome="deferred"}', values: 0+1x20}
      - {series: 'twinseal_messages_total{direction="inbound", outcome="deferred"}', values: 0x9 50x10}
      - {series: 'twinseal_messages_total{direction="inbound", outcome="delivered"}', values: 0+9x20}
    promql_expr_test:
      - expr: count by (alertname, direction) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{alertname="TwinsealMailDeferred", direction="outbound"}', value: 1}]

  - name: fires for sustained lookup failures
    interval: 1m
    input_series:
      - {series: 'twinseal_lookups_total{instance="a", result="failed"}', values: 0+1x10}
      - {series: 'twinseal_lookups_total{instance="b", result="failed"}', values: 0x5 1x5}
      - {series: 'twinseal_lookups_total{instance="b", result="fetched"}', values: 0+5x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples: [{labels: '{alertname="TwinsealLookupsFailing", instance="a"}', value: 1}]

  - name: fires for an expiring gateway key, not for a personal key
    interval: 1m
    input_series:
      - {series: 'twinseal_key_expiry_days{kind="gateway"}', values: 29x3}
      - {series: 'twinseal_key_expiry_days{kind="recovery"}', values: 31x3}
      - {series: 'twinseal_key_expiry_days{kind="person"}', values: 2x3}
    alert_rule_test:
      - alertname: TwinsealKeyExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, kind: gateway}
            exp_annotations:
              summary: A gateway key has under 30 days left
              action: Rotate it, or import its successor. Once it has expired, mail that needs it is refused.

  - name: fires for one failed signature, then resolves
    interval: 1m
    input_series:
      - {series: 'twinseal_verdicts_total{instance="a", verdict="failed"}', values: 0 0 1x30}
      - {series: 'twinseal_verdicts_total{instance="b", verdict="unverified"}', values: 0+1x32}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="TwinsealSignatureFailed", instance="a"}', value: 1}]
      - {expr: ALERTS, eval_time: 25m, exp_samples: []}

  - name: fires for plaintext that another gateway forbids, not for what policy allows or allowed
    interval: 1m
    input_series:
      - series: twinseal_recipients_total{instance="a", origin="submitted", treatment="plain", outcome="delivered"}
        values: 0 0 1x30
      - {series: 'twinseal_unsealed_allowed{instance="a", origin="submitted", treatment="plain"}', values: 1x32}
      - {series: 'twinseal_unsealed_allowed{instance="b", origin="submitted", treatment="plain"}', values: 0x32}
      - series: twinseal_recipients_total{instance="a", origin="submitted", treatment="tls", outcome="delivered"}
        values: 0+1x32
      - {series: 'twinseal_unsealed_allowed{instance="a", origin="submitted", treatment="tls"}', values: 1x32}
      - series: twinseal_recipients_total{instance="a", origin="local", treatment="tls", outcome="delivered"}
        values: 0 1 2x30
      - {series: 'twinseal_unsealed_allowed{instance="a", origin="local", treatment="tls"}', values: 1 1 1 0x29}
      - series: twinseal_recipients_total{instance="a", origin="local", treatment="plain", outcome="refused"}
        values: 0+1x32
      - {series: 'twinseal_unsealed_allowed{instance="a", origin="local", treatment="plain"}', values: 0x32}
    promql_expr_test:
      - expr: count by (alertname, origin, treatment) (max_over_time(ALERTS[30m]))
        eval_time: 30m
        exp_samples: # pending, and then firing
          - {labels: '{alertname="TwinsealPlaintextLeaving", origin="submitted", treatment="plain"}', value: 2}

  - name: fires once the link store has stayed over 90% full
    interval: 1m
    input_series:
      - {series: 'twinseal_link_store_used_bytes{instance="a"}', values: 89x14 91x14}
      - {series: 'twinseal_link_store_quota_bytes{instance="a"}', values: 100x29}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 14m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 26m
        exp_samples: [{labels: '{alertname="TwinsealLinkStoreNearlyFull"}', value: 1}]

  - name: fires while the LDAP synchronization fails, then resolves
    interval: 1m
    input_series:
      - {series: 'twinseal_ldap_sync_failed{instance="a"}', values: 0 1 1 0 0}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: [{labels: '{alertname="TwinsealLdapSyncFailing"}', value: 1}]
      - {expr: ALERTS, eval_time: 4m, exp_samples: []}

  - name: fires for missed LDAP synchronizations, unless there is no schedule
    interval: 1m
    input_series:
      - {series: 'twinseal_ldap_sync_age_seconds{instance="a"}', values: 0+60x40}
      - {series: 'twinseal_ldap_sync_interval_seconds{instance="a"}', values: 60x30 0x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: [{labels: '{alertname="TwinsealLdapSyncOverdue"}', value: 1}]
      - {expr: ALERTS, eval_time: 35m, exp_samples: []}

  - name: fires while a rule names an unknown group, then resolves
    interval: 1m
    input_series:
      - {series: 'twinseal_gateway_unknown_groups{instance="a"}', values: 0 1x4 0x3}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="TwinsealGroupUnknown"}', value: 1}]
      - {expr: ALERTS, eval_time: 8m, exp_samples: []}
