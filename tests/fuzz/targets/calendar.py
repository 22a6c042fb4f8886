"""iCalendar data in the add-on. There is no Python coverage, so mutation of the seeds is blind."""

from fuzz.inputs import expand_repeats

DICTIONARY = [
    *(b"\r\n", b"\n", b"\r\n ", b";", b":", b",", b"=", b'"', b"\\", b"^", b"-", b"Z", b"T", b"0"),
    *(b"9999", b"99999999", b"00010101", b"SECONDLY", b"YEARLY", b";INTERVAL=0", b";COUNT=999999"),
    *(b";BYDAY=-5SU", b";BYMONTH=13", b";BYSETPOS=0", b";BYMONTHDAY=-31", b";VALUE=DATE", b"P9W"),
    *(b"\nDURATION:", b"\nRDATE:", b"\nEXDATE:", b"\nRECURRENCE-ID:", b"\nBEGIN:VEVENT", b"\nEND:"),
]
_ZONE = b"""BEGIN:VTIMEZONE
TZID:W. Europe
BEGIN:STANDARD
DTSTART:16010101T030000
TZOFFSETFROM:+0200
TZOFFSETTO:+0100
RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10
END:STANDARD
END:VTIMEZONE
"""
_CALENDAR = b"""BEGIN:VCALENDAR
METHOD:%s
%sBEGIN:VEVENT
UID:1
SUMMARY:Budget
ORGANIZER;CN="A, B":mailto:alice@a.test
ATTENDEE;PARTSTAT=ACCEPTED:mailto:bob@a.test
%s
END:VEVENT
END:VCALENDAR
"""


def generate_seeds():
    return [
        _CALENDAR % (b"REQUEST", _ZONE, b"DTSTART;TZID=W. Europe:20270301T100000\nDURATION:PT1H"),
        _CALENDAR % (b"REPLY", b"", b"DTSTART;VALUE=DATE:20270301\nDTEND;VALUE=DATE:20270303"),
        _CALENDAR
        % (
            b"CANCEL",
            b"",
            b"DTSTART;TZID=Asia/Tokyo:20270301T100000\n"
            b"RRULE:FREQ=MONTHLY;BYDAY=TU;BYSETPOS=2;UNTIL=20280101T000000Z",
        ),
    ]


def check_input(data, typescript):
    return typescript.call_function("parseCalendar", expand_repeats(data))["outcome"]
