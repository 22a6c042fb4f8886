"""CSV files as spreadsheets, Outlook and admin consoles export them."""

import pytest

from twinseal.accounts.model import Account, AccountKind, AccountState
from twinseal_keyserver.accounts.csv_source import parse_csv
from twinseal_keyserver.accounts.records import SourceError
from twinseal_keyserver.accounts.resolution import build_accounts

USER, GROUP, SHARED = AccountKind
CLEAN = """\
Email,Type,Name,Aliases,Groups,Members,Send as,Enabled
ann@a.test,,"Lee, Ann","a.lee@a.test;al+x@a.test",Büro,,ben@a.test,yes
ben@a.test,user,Ben,,"Büro;Night shift",,,
cy@a.test,,Cy,,Büro,,,no
all@a.test,group,Everyone,,,"Büro;auditor@c.test",,
help@a.test,shared,Help,,,a.lee@a.test,,
"""
EXPECTED = {
    Account(USER, "ann@a.test", "", ("a.lee@a.test", "al+x@a.test"), senders=("ben@a.test",)),
    Account(USER, "ben@a.test"),
    Account(USER, "cy@a.test", state=AccountState.DISABLED),
    Account(GROUP, "", "büro", members=("ann@a.test", "ben@a.test")),
    Account(GROUP, "", "night shift", members=("ben@a.test",)),
    Account(
        GROUP, "all@a.test", "everyone", members=("ann@a.test", "auditor@c.test", "ben@a.test")
    ),
    Account(SHARED, "help@a.test", members=("ann@a.test",), senders=("ann@a.test",)),
}
ANN = Account(USER, "ann@a.test", aliases=("lee@a.test",))


def parse_accounts(text):
    return set(build_accounts(parse_csv(text)[0], [], ["a.test"])[0].values())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.upper(),
        "Staff list,,,\n\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
        "#TYPE Selected.ADUser\n" + CLEAN + CLEAN,
        CLEAN.replace(";", "\n"),
        CLEAN.replace(",", ", ").replace("ben@a.test", "ben@a.test\u00a0"),
        CLEAN.replace("yes", "WAHR").replace("no\n", "FALSE\n"),
        CLEAN.replace("Lee, Ann", "L\ufffde"),
    ],
)
def test_spreadsheet_variants_give_the_same_accounts(text):
    assert parse_accounts(text) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        '"First Name","E-mail Address","E-mail Type","E-mail Display Name","E-mail 2 Address"\n'
        '"Ann","ann@a.test","SMTP","Ann (ann@a.test)","lee@a.test"\n"Plumber",,,,\n',
        "E-mail Address,E-mail Type,E-mail Display Name,E-mail 2 Address\n"
        "/o=A/ou=Exchange (X)/cn=Ann,EX,Ann Lee (ann@a.test),lee@a.test\n",
        "Block credential,Display name,Proxy addresses,User principal name\n"
        "False,Ann,smtp:lee@a.test+SMTP:ann@a.test+SIP:x@a.test,ann@tenant.b.test\n",
        "Alias,PrimarySmtpAddress,EmailAddresses,RecipientTypeDetails\n"
        "alee,ann@a.test,SMTP:ann@a.test smtp:lee@a.test X500:/o=A/cn=Ann Lee,UserMailbox\n"
        "search,search@a.test,SMTP:search@a.test,DiscoveryMailbox\n",
        "Email,Aliases\nAnn Lee <ann@a.test>,mailto:lee@a.test\n",
    ],
)
def test_exports_of_other_programs_are_understood(text):
    assert parse_accounts(text) == {ANN}


def test_id_column_identifies_a_user():
    ((record,), _) = parse_csv("Employee ID,Email\nE17,ann@a.test\n")
    assert record.entry_id == "e17"


def test_row_without_an_address_gives_a_warning():
    assert parse_csv("Name,Email\nPlumber,\n")[1] == ["line 2 is skipped: it has no mail address"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header row"),
        ("ann@a.test\nben@a.test\n", "no header row"),
        ("Email".encode("utf-16").decode(errors="replace"), "--encoding utf-16"),
        ("PK\3\4\0", "is a workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1\0".decode(errors="replace"), "is a workbook"),
        ("Email,Groups\nann@a.test,B\ufffdro\n", "line 2: .* --encoding cp1252"),
        ("Email\n\nann@@a.test\n", "line 3: 'ann@@a.test' is not a mail address"),
        ("Email,Aliases\nann@a.test,x@a.test,y@a.test\n", "line 2: it has more cells"),
        ('Email,Name\nann@a.test,"Ann\nben@a.test,Ben\n', "line 2: not valid CSV"),
        ("Email,Enabled\nann@a.test,maybe\n", "line 2: 'maybe'"),
        ("Email,Type\nann@a.test,robot\n", "line 2: the type 'robot'"),
        ("Email,Members\nall@a.test,ann@a.test\n", "line 2: only a"),
        ("Email,Enabled\nann@a.test,yes\nANN@a.test,no\n", "line 3: ann@a.test is also on line 2"),
    ],
)
def test_ambiguous_file_is_rejected_with_its_line(text, cause):
    with pytest.raises(SourceError, match=cause):
        parse_csv(text)


def test_header_is_limited_to_excels_column_count():
    assert len(parse_csv("Email" + "," * 16_383 + "\nann@a.test\n")[0]) == 1
    with pytest.raises(SourceError, match="16,385 columns"):
        parse_csv("Email" + "," * 16_384 + "\nann@a.test\n")
