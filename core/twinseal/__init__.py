"""Keys and sealed mail.

Most callers need `twinseal.sealing.seal_message`, `twinseal.opening.open_message` and
`twinseal.keys.files`. Nothing is imported here, so that the command starts quickly.
"""
