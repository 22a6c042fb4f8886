"""Adds the vectors that are missing, and never rewrites one. `make vectors` runs it."""

import json

from vectors import code_cases, date_cases, duplicate_cases, framing_cases, key_cases, mail_cases
from vectors.kit import TRUSTED, VECTORS_DIRECTORY, index

for add_cases in (
    key_cases.add_scheme_cases,
    mail_cases.add_author_cases,
    framing_cases.add_header_cases,
    key_cases.add_unwrap_cases,
    code_cases.add_access_code_cases,
    framing_cases.add_payload_cases,
    key_cases.add_signer_cases,
    key_cases.add_encoding_cases,
    key_cases.add_binding_cases,
    framing_cases.add_record_cases,
    framing_cases.add_signature_cases,
    mail_cases.add_outer_message_cases,
    mail_cases.add_international_author_cases,
    duplicate_cases.add_signer_cases,
    date_cases.add_key_end_cases,
):
    add_cases()
sections = {
    "cases": index,
    "codes": code_cases.list_typed_codes(),
    "key_files": duplicate_cases.list_key_files(),
    "dates": date_cases.list_dates(),
}
members = [f'"trusted": {json.dumps([f"{name}.key.pub" for name in TRUSTED])}']
for name, entries in sections.items():
    lines = ",\n".join(f"  {json.dumps(entry)}" for entry in entries)
    members.append(f'"{name}": [\n{lines}\n ]')
(VECTORS_DIRECTORY / "index.json").write_text("{" + ",\n ".join(members) + "}\n")
