"""Tables I to VII of the paper, in seconds."""

from twinseal_loadtest.report.model import Published

CITATION = (
    "Assa-Agyei, Owa, Al-Hadhrani and Olajide, “Hybrid Algorithm using Rivest-Shamir-Adleman and"
    " Elliptic Curve Cryptography for Secure Email Communication”"
)
HARDWARE = "Intel i7 laptops with 16 GB and a four-core 2.4 GHz Xeon server with 8 GB, on a LAN"
SIZES_MB = (10, 50, 100, 200, 500)
SCHEMES = ("rsa", "ecc", "hybrid")
STEPS = ("encrypt", "decrypt", "sign", "verify")

# One value for each of five tests.
_KEY_EXCHANGE = {
    "rsa": ("I", (0.172268, 0.164218, 0.179985, 0.177888, 0.164782)),
    "ecc": ("I", (0.101002, 0.102000, 0.091002, 0.102220, 0.091001)),
    "hybrid": ("VI", (0.064191, 0.112602, 0.070835, 0.068739, 0.067263)),
}
# One value for each of SIZES_MB.
_STEPS = {
    ("encrypt", "rsa"): ("II", (0.024308, 0.106565, 0.235220, 0.481745, 0.938921)),
    ("encrypt", "ecc"): ("II", (0.028219, 0.094268, 0.173252, 0.375365, 0.866455)),
    ("decrypt", "rsa"): ("III", (0.018158, 0.092173, 0.146187, 0.311700, 0.707802)),
    ("decrypt", "ecc"): ("III", (0.016994, 0.068401, 0.153054, 0.308217, 0.753799)),
    ("sign", "rsa"): ("IV", (0.030329, 0.127694, 0.278920, 0.451833, 1.239319)),
    ("sign", "ecc"): ("IV", (0.064428, 0.173007, 0.242878, 0.436492, 1.093490)),
    ("verify", "rsa"): ("V", (0.028464, 0.146251, 0.274981, 0.535547, 1.236818)),
    ("verify", "ecc"): ("V", (0.030986, 0.144860, 0.236938, 0.544687, 1.253438)),
    ("encrypt", "hybrid"): ("VII", (0.020769, 0.091153, 0.156722, 0.327086, 0.832917)),
    ("decrypt", "hybrid"): ("VII", (0.014005, 0.062974, 0.140040, 0.307289, 0.636395)),
    ("sign", "hybrid"): ("VII", (0.026106, 0.130278, 0.238006, 0.430858, 1.073605)),
    ("verify", "hybrid"): ("VII", (0.026000, 0.120312, 0.262419, 0.423738, 1.160965)),
}


def get_key_exchange_cells(scheme: str) -> list[Published]:
    """Return a cell for each of the five tests, or [] if the paper lacks `scheme`."""
    table, tests = _KEY_EXCHANGE.get(scheme, ("", ()))
    return [_build_cell(seconds, table) for seconds in tests]


def get_step_cell(name: str, scheme: str, size_mb: float) -> Published | str:
    """Return the cell for step `name`, or "" if the paper lacks `scheme` or `size_mb`."""
    if scheme not in SCHEMES or size_mb not in SIZES_MB:
        return ""
    table, by_size = _STEPS[name, scheme]
    return _build_cell(by_size[SIZES_MB.index(size_mb)], table)


def _build_cell(seconds: float, table: str) -> Published:
    return Published(value=seconds, unit="s", source=f"Assa-Agyei et al., Table {table}")
