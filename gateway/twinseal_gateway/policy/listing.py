"""The policy that a gateway has loaded, as JSON for the console."""

import hashlib
import json

from twinseal.keys.jose import Json
from twinseal_gateway.settings import GatewaySettings


def list_policy(settings: GatewaySettings) -> Json:
    """Rules have only the settings that the file gives. Equal policies have equal `digest`s."""
    policy = settings.model_dump(
        mode="json",
        by_alias=True,
        exclude_unset=True,
        include={"rules", "default_rules", "content_rules"},
    )
    for rule in (*policy.get("rule", ()), *policy.get("default_rule", ())):
        if journal := rule.get("journal"):
            rule["journal"] = journal["address"]  # the key's path may differ between hosts
    policy |= {
        "coverage": settings.coverage,
        "subject_tag": settings.subject_tag,
        "senders": settings.senders,
        "max_message_bytes": settings.max_message_bytes,
        "has_openpgp": bool(settings.openpgp),
        "has_smime": bool(settings.smime),
    }
    digest = hashlib.sha256(json.dumps(policy, sort_keys=True).encode()).hexdigest()
    return policy | {"digest": digest}
