const FORMATS = ["byte", "kilobyte", "megabyte", "gigabyte"].map((unit, power) => {
  const unitDisplay = power ? "short" : "long";
  return new Intl.NumberFormat([], {
    style: "unit",
    unit,
    unitDisplay,
    maximumSignificantDigits: 3,
  });
});

export function formatSize(bytes: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), FORMATS.length - 1);
  return FORMATS[power]?.format(bytes / 1000 ** power) ?? "";
}
