"""Who knows a sender's access codes: the gateway mails them to all who get that address's mail."""

from twinseal.accounts.model import AccountKind, AccountSnapshot
from twinseal_keyserver.storage.database import WriteTransaction
from twinseal_keyserver.stores.codes import cancel_sender_codes, list_gateway_code_senders


def cancel_held_codes(
    transaction: WriteTransaction, snapshot: AccountSnapshot, address: str
) -> int:
    """Cancel the codes of the user `address`, and of their shared mailboxes and groups."""
    user = snapshot.find_account(address)
    addresses = user.addresses if user else (address,)
    shared_senders = [
        sender
        for sender in list_gateway_code_senders(transaction)
        if not _list_holders(snapshot, sender).isdisjoint(addresses)
    ]
    return cancel_sender_codes(transaction, [*addresses, *shared_senders])


def cancel_codes_of_former_holders(
    transaction: WriteTransaction, old: AccountSnapshot, new: AccountSnapshot
) -> None:
    """Cancel the codes of each address whose mail someone no longer gets. A rename keeps them."""

    def get_new_address(address: str) -> str:
        return account.address if (account := new.find_account(address)) else address

    senders = [
        sender
        for sender in list_gateway_code_senders(transaction)
        if set(map(get_new_address, _list_holders(old, sender))) - _list_holders(new, sender)
    ]
    cancel_sender_codes(transaction, senders)


def _list_holders(snapshot: AccountSnapshot, sender: str) -> set[str]:
    if not (account := snapshot.find_account(sender)):
        return set()
    if account.kind is AccountKind.USER:
        return {account.address}
    # A group's member may be a shared mailbox.
    members = filter(None, map(snapshot.find_account, account.members))
    return set(account.members).union(*(each.members for each in members))
