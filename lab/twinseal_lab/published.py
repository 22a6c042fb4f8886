"""Published measurements of papers 2, 4 and 5. Paper 3 tabulates none."""

from twinseal_loadtest.report.model import Cell, Published

# Saydahd et al. For each file, then for their mean: milliseconds and megabytes.
FILE_SIZES_KB = {"PDF": 367, "PPTX": 1743, "MP3": 7240, "JPG": 9328, "MP4": 79792}
FILE_MEASURES = ("Encryption", "Decryption", "Memory to encrypt", "Memory to decrypt")
_HYBRID_TABLES = {"RSA + ChaCha20": 3, "RSA + AES": 4, "ECC + AES": 5, "ECC + ChaCha20": 6}
_KEY_GENERATION_MS = {3: 2129.8, 4: 2532.8, 5: 739.6, 6: 1335.2}
_FILE_MEASUREMENTS = {
    3: (
        (408, 407, 457, 472, 1124, 573.6),
        (33, 16, 88, 10, 833, 196),
        (16, 46, 20, 22, 89, 38.6),
        (1, 1, 7, 2, 158, 33.8),
    ),
    4: (
        (70, 63, 125, 142, 978, 275.6),
        (78, 111, 139, 173, 1088, 317.8),
        (1.55, 0.95, 4.41, 6.52, 75.26, 17.74),
        (1.11, 1.70, 7.07, 9.11, 77.92, 19.38),
    ),
    5: (
        (692, 727, 769, 774, 701, 732.6),
        (62, 78, 189, 194, 123, 129.2),
        (4, 1, 23, 31, 11, 14),
        (4, 5, 21, 30, 13, 14.6),
    ),
    6: (
        (16, 26, 67, 81, 48, 47.6),
        (9, 18, 57, 75, 40, 39.8),
        (4, 5, 21, 30, 16, 15.2),
        (1, 3, 14, 18, 8, 8.8),
    ),
}

# Mahardika and Triayudi's Table 2. Seconds for RSA to encrypt and decrypt, then for ECC.
_SECONDS_BY_KEY_LENGTH = {
    112: (0.000013, 0.001308, 0.636914, 0.422003),
    128: (0.000016, 0.001738, 0.881859, 0.581162),
    192: (0.000016, 0.003830, 2.710610, 1.861974),
    224: (0.000045, 0.004604, 2.984255, 2.034278),
    256: (0.000013, 0.006272, 3.790915, 2.574052),
    384: (0.000017, 0.016324, 10.890596, 7.329590),
    521: (0.000011, 0.030818, 22.606767, 15.250364),
    1024: (0.000014, 0.172020, 83.222765, 56.349696),
    2048: (0.000012, 1.059800, 463.592348, 310.996716),
    3072: (0.000011, 3.188176, 1287.647282, 862.517794),
    4096: (0.000012, 7.379044, 2873.873687, 1944.198424),
    5120: (0.000045, 13.688820, 5359.814485, 3576.303155),
    6144: (0.000036, 22.694346, 8865.498197, 5929.525088),
    7680: (0.000016, 44.969971, 16423.644953, 10959.883191),
    15360: (0.000020, 336.937859, 115301.382459, 76967.928163),
}
KEY_LENGTHS = tuple(_SECONDS_BY_KEY_LENGTH)

# Saho and Ezin: table number, and seconds per security level (an RSA key length in bits).
SECURITY_LEVELS = (1024, 2240, 3072, 7680, 15360)
_SECONDS_BY_LEVEL = {
    ("Key generation", "RSA"): (2, (0.958, 1.615, 6.122, 162.357, 2029.909)),
    ("Key generation", "ECIES"): (2, (0.219, 0.257, 0.197, 0.224, 0.156)),
    ("Key generation", "ECDSA"): (5, (0.466, 0.337, 0.318, 0.374, 0.317)),
    ("Key generation", "ECNR"): (5, (0.528, 0.65, 0.579, 0.538, 0.559)),
    ("Encryption", "RSA"): (3, (0.063, 0.031, 0.031, 0.031, 0.015)),
    ("Encryption", "ECIES"): (3, (1.147, 1.265, 1.395, 1.375, 1.265)),
    ("Decryption", "RSA"): (4, (0.062, 0.032, 0.047, 0.375, 2.66)),
    ("Decryption", "ECIES"): (4, (0.015, 0.029, 0.019, 0.026, 0.047)),
    ("Signing", "RSA"): (6, (0.036, 0.037, 0.067, 0.479, 3.015)),
    ("Signing", "ECDSA"): (6, (0.009, 0.01, 0.01, 0.014, 0.018)),
    ("Signing", "ECNR"): (6, (0.057, 0.061, 0.060, 0.067, 0.083)),
    ("Verifying", "RSA"): (7, (0.007, 0.004, 0.006, 0.01, 0.015)),
    ("Verifying", "ECDSA"): (7, (0.0053, 0.005, 0.008, 0.017, 0.025)),
    ("Verifying", "ECNR"): (7, (0.047, 0.069, 0.049, 0.054, 0.056)),
}


def get_key_generation_time(system: str) -> Published:
    milliseconds = _KEY_GENERATION_MS[_HYBRID_TABLES[system]]
    return Published(value=milliseconds / 1000, unit="s", source="Saydahd et al., Table 7")


def get_file_measurement(measure: str, system: str, file_type: str | None) -> Published:
    """`file_type` is a key of `FILE_SIZES_KB`, or None for the mean over all files."""
    table = _HYBRID_TABLES[system]
    raw_value = _FILE_MEASUREMENTS[table][FILE_MEASURES.index(measure)][
        [*FILE_SIZES_KB, None].index(file_type)
    ]
    value, unit = (
        (raw_value * 1e6, "B") if measure.startswith("Memory") else (raw_value / 1000, "s")
    )
    return Published(value=value, unit=unit, source=f"Saydahd et al., Table {table}")


def get_time_at_key_length(step: str, system: str, bits: int) -> Cell:
    if system not in ("RSA", "ECC"):
        return ""
    encrypt_time, decrypt_time = (
        _SECONDS_BY_KEY_LENGTH[bits][:2] if system == "RSA" else _SECONDS_BY_KEY_LENGTH[bits][2:]
    )
    steps = {
        "Encryption": encrypt_time,
        "Decryption": decrypt_time,
        "Total": encrypt_time + decrypt_time,
    }
    return Published(value=steps[step], unit="s", source="Mahardika and Triayudi, Table 2")


def get_time_at_security_level(step: str, system: str, bits: int) -> Cell:
    if (step, system) not in _SECONDS_BY_LEVEL:
        return ""
    table, by_level = _SECONDS_BY_LEVEL[step, system]
    source = f"Saho and Ezin, Table {table}"
    return Published(value=by_level[SECURITY_LEVELS.index(bits)], unit="s", source=source)
