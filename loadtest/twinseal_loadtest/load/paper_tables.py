"""The paper's Tables I to VII and Figures 3 to 7, with measured and published values."""

from collections.abc import Sequence

from twinseal.keys.public import Scheme
from twinseal.stopwatch import Step
from twinseal_loadtest.load.runner import LoadTestResult
from twinseal_loadtest.load.samples import MetricsSnapshot
from twinseal_loadtest.paper1 import published
from twinseal_loadtest.report.model import (
    Cell,
    Chart,
    Section,
    Table,
    build_measured_cell,
    format_published_column,
)
from twinseal_sandbox.samples import MB

STEP_NAMES = {
    Step.KEY_EXCHANGE: "Key exchange",
    Step.LOOKUP: "Look-up alone",
    Step.ENCRYPT: "Encryption",
    Step.DECRYPT: "Decryption",
    Step.SIGN: "Signing",
    Step.VERIFY: "Verifying",
}
_BULK_STEP_TABLES = {Step.ENCRYPT: "II", Step.DECRYPT: "III", Step.SIGN: "IV", Step.VERIFY: "V"}
_SINGLE_SCHEMES, _HYBRID_SCHEMES = (Scheme.RSA, Scheme.ECC), (Scheme.HYBRID, Scheme.POST_QUANTUM)
_METHOD = (
    "Each figure is one step's own work on one message: the growth of Prometheus's _sum over that"
    " of its _count. Encryption is the cipher alone. Signing and verifying include the hashing,"
    " summed over both threads. Key exchange is both ends together: looking up the recipient,"
    " wrapping the key, unwrapping it, and looking up the signer."
)
_DIFFERENCES = (
    f"Published values are from {published.CITATION}, measured on {published.HARDWARE}, with"
    " RSA-2048 and P-224. Ours use RSA-3072 and P-256. A gateway signs with its own ECDSA key in"
    " every scheme; a client signs with its owner's, which on the testbed is RSA in scheme rsa."
)
_ECDSA_ONLY = (
    "The gateway signs with ECDSA in both schemes. To measure RSA signatures, use --seal-at client."
)


def format_size(size: int) -> str:
    return f"{size / MB:g} MB" if size >= MB else f"{size / 1000:g} KB"


class PaperTables:
    def __init__(self, result: LoadTestResult, snapshot: MetricsSnapshot) -> None:
        self._load, self._schemes, self._runs = result.load, result.schemes, snapshot.runs

    def build_section(self) -> Section:
        single, hybrid = (
            [s for s in each if s in self._schemes] for each in (_SINGLE_SCHEMES, _HYBRID_SCHEMES)
        )
        tables = []
        if single:
            tables.append(
                self._build_key_exchange_table("Table I. Key exchange, RSA and ECC", single, 3)
            )
            tables += [
                self._build_step_table(step, single, number)
                for number, step in enumerate(_BULK_STEP_TABLES, 4)
            ]
        if hybrid:
            tables.append(self._build_key_exchange_table("Table VI. Key exchange, hybrid", hybrid))
        for scheme in hybrid:
            tables.append(self._build_all_steps_table(scheme))
        tables.append(self._build_lookup_table())
        return Section(title="The paper's tables", blocks=[_METHOD, _DIFFERENCES, *tables])

    def _build_cell(self, step: Step, scheme: Scheme, size: int = -1, run: int = -1) -> Cell:
        samples = (
            seconds[step]
            for entry, seconds in self._runs
            if step in seconds and entry.scheduled.scheme is scheme
            if size in (-1, entry.scheduled.message.size) and run in (-1, entry.scheduled.run)
        )
        return build_measured_cell(samples, "s")

    def _build_key_exchange_table(
        self, title: str, schemes: Sequence[Scheme], figure: int = 0
    ) -> Table:
        runs, columns = range(self._load.runs), dict[str, Sequence[Cell]]()
        for scheme in schemes:
            columns[scheme] = [self._build_cell(Step.KEY_EXCHANGE, scheme, run=run) for run in runs]
            published_cells: list[Cell] = [
                *published.get_key_exchange_cells(scheme),
                *[""] * len(runs),
            ]
            columns[format_published_column(scheme)] = published_cells[: len(runs)]
        chart = Chart(title=f"Figure {figure}. Key exchange" if figure else "", log_y=True)
        note = "A test is one run at each size; the spread is across the sizes."
        return _build_table(title, "Test", [str(run + 1) for run in runs], columns, chart, note)

    def _build_step_table(self, step: Step, schemes: Sequence[Scheme], figure: int) -> Table:
        columns: dict[str, Sequence[Cell]] = {}
        for scheme in schemes:
            columns |= self._build_size_columns(scheme, step, scheme)
        title, names = f"{STEP_NAMES[step]}, RSA and ECC", list(map(format_size, self._load.sizes))
        is_ecdsa_only = step in (Step.SIGN, Step.VERIFY) and self._load.seal_at == "gateway"
        chart = Chart(title=f"Figure {figure}. {title}{' (ours: ECDSA in both)' * is_ecdsa_only}")
        note = _ECDSA_ONLY if is_ecdsa_only else ""
        return _build_table(
            f"Table {_BULK_STEP_TABLES[step]}. {title}", "Size", names, columns, chart, note
        )

    def _build_all_steps_table(self, scheme: Scheme) -> Table:
        columns: dict[str, Sequence[Cell]] = {}
        for step in _BULK_STEP_TABLES:
            columns |= self._build_size_columns(STEP_NAMES[step], step, scheme)
        title = "Table VII. Hybrid" if scheme is Scheme.HYBRID else "Post-quantum, as Table VII"
        return _build_table(
            title, "Size", list(map(format_size, self._load.sizes)), columns, Chart()
        )

    def _build_size_columns(
        self, name: str, step: Step, scheme: Scheme
    ) -> dict[str, Sequence[Cell]]:
        sizes = self._load.sizes
        return {
            name: [self._build_cell(step, scheme, size) for size in sizes],
            format_published_column(name): [
                published.get_step_cell(step, scheme, size / MB) for size in sizes
            ],
        }

    def _build_lookup_table(self) -> Table:
        columns: dict[str, Sequence[Cell]] = {
            STEP_NAMES[step]: [self._build_cell(step, scheme) for scheme in self._schemes]
            for step in (Step.KEY_EXCHANGE, Step.LOOKUP)
        }
        return _build_table(
            "Key exchange, and its look-ups", "Scheme", self._schemes, columns, Chart()
        )


def _build_table(
    title: str,
    heading: str,
    names: Sequence[str],
    columns: dict[str, Sequence[Cell]],
    chart: Chart,
    note: str = "",
) -> Table:
    filled = {name: cells for name, cells in columns.items() if any(cells)}
    rows = list(zip(names, *filled.values(), strict=True))
    return Table(title=title, columns=[heading, *filled], rows=rows, note=note, charts=[chart])
