import json

from support.programs import run_twinseal


def run_loadtest(directory, *arguments, expect=0, **options):
    process = run_twinseal(
        "loadtest", *arguments, "-o", directory / "report", expect=expect, **options
    )
    return SavedReport(directory / "report", process.stderr)


class SavedReport:
    def __init__(self, directory, stderr):
        self.directory, self.stderr = directory, stderr
        self.json = json.loads((directory / "report.json").read_text())
        self.blocks = [block for each in self.json["sections"] for block in each["blocks"]]
        self.statuses = [
            status for message in self.json["raw"] or () for status in message["fates"]
        ]

    def get_table(self, title_prefix):
        (table,) = (
            b
            for b in self.blocks
            if isinstance(b, dict) and "rows" in b and b["title"].startswith(title_prefix)
        )
        return {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["rows"]}

    @property
    def findings(self):
        return {
            block["claim"]: block["held"]
            for block in self.blocks
            if isinstance(block, dict) and "claim" in block
        }
