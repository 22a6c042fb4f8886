"""Mahto and Yadav's worked example: their Algorithm 5, with its Tables 2 and 3."""

from twinseal_lab.checks import assert_correct
from twinseal_lab.systems import curves, elgamal
from twinseal_loadtest.report.model import Block, Finding

MESSAGE = b"32145688"
_P = 52614059007508089314492115406110610700143315430473
_A, _B = 0, 2
_GENERATOR = 1, 2516921478813373080782285662390716255192012539823
_ALICE_PRIVATE, _BOB_PRIVATE = 123456789, 987654321
_K = 41  # omitted by the paper; this value reproduces its Table 3
_ALICE_PUBLIC = (
    41598408633041765117904814957892579387787288121723,
    30331027768661217591203589322093387887193929936089,
)
_BOB_PUBLIC = (
    1680504078792863419186290060061493676876263991152,
    11120926205562069510265635750083533321030274383215,
)
_SHARED_POINT = (
    38027124171320004658630075130620602090153656563382,
    9358968692797266655333410538050707320151209943680,
)
_ENCODED = [
    (1022, 39724063396011179241991481543167237935714510129110),
    (1001, 3579332311729321835757266059425508498858988841211),
    (981, 45449421598805694936939313852002285339988567792348),
    (1042, 41905338400807894834998928213746564044963682008534),
    (1064, 30965928523274769546027471014828764333153039292943),
    (1087, 20058071397683232973900828570537209896964825497709),
    (1122, 4867272454768617028599194841722091173146360919109),
    (1122, 4867272454768617028599194841722091173146360919109),
]
_ENCRYPTED = [
    (
        30318105437745412012707811898660760983384011110715,
        11569707491906706117423094024694420747299985223720,
    ),
    (
        52205651929554496519639339221161550504134904297868,
        40711808994104162900744001367694964600768099749387,
    ),
    (
        40637385264950590178626612461851519009171269041008,
        21269888175723473719921751261815783080181718656214,
    ),
    (
        48019670987601377650508574338611556007493705143248,
        46369536477813844035369879645549778427095937332635,
    ),
    (
        32485373975889099014357103603609901409984388889309,
        50315819695451675351182042838026436049795166563072,
    ),
    (
        35555618705331793276953267802821986756883330299327,
        36569338896318126138600676039130873843552205572619,
    ),
    (
        14573041686907539131994344789859946931735552341691,
        48684012376533243830342291639743567258549511821547,
    ),
    (
        14573041686907539131994344789859946931735552341691,
        48684012376533243830342291639743567258549511821547,
    ),
]


def reproduce_example() -> list[Block]:
    """Assert that every published value is reproduced, then validate the example's curve."""
    curve = curves.build_interpreted_curve("the example's", _P, _A, _B, _GENERATOR)
    alice, bob = curve.generator * _ALICE_PRIVATE, curve.generator * _BOB_PRIVATE
    keys = [
        curve.get_coordinates(point)
        for point in (alice, bob, bob * _ALICE_PRIVATE, alice * _BOB_PRIVATE)
    ]
    assert_correct(
        keys == [_ALICE_PUBLIC, _BOB_PUBLIC, _SHARED_POINT, _SHARED_POINT],
        "the worked example's keys",
    )
    encoded = [elgamal.encode_character(curve, character) for character in MESSAGE]
    assert_correct(encoded == _ENCODED, "the worked example's Koblitz encoding")
    encrypted = elgamal.encrypt_message(curve, bob, MESSAGE, _K)
    decrypted = elgamal.decrypt_message(curve, _BOB_PRIVATE, encrypted)
    assert_correct(
        encrypted.points == _ENCRYPTED and decrypted == MESSAGE, "the worked example's ElGamal"
    )

    x, y = _GENERATOR
    b = (y * y - x**3 - _A * x) % _P
    off_curve_count = sum((y * y - curve.compute_y_squared(x)) % _P != 0 for x, y in _ENCRYPTED)
    return [
        "The paper's worked example came out as printed: both public keys, the shared point, and"
        f" every encoded and encrypted point. It leaves out its k, and {_K} fits.",
        Finding(
            claim="The worked example computes on a 160-bit curve, y² = x³ + 2.",
            held=b == _B and _P.bit_length() == 160,
            evidence=f"Its prime has {_P.bit_length()} bits. Its generator lies on y² = x³ + {b},"
            f" and {off_curve_count} of its {len(_ENCRYPTED)} encrypted points are off the stated"
            " curve. The formulas for adding points never use that constant, so decryption works"
            " regardless.",
        ),
    ]
