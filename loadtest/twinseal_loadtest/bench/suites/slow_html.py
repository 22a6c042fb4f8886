"""HTML that is built to be slow to parse, sanitise, style or lay out."""


def build_slow_documents() -> dict[str, str]:
    """By name. Some are past the reader's limits, and the others just within them."""
    formatting = "".join(f"<b id={index}>" for index in range(400))
    cells = "<tr>" + "<td style='color:#123;padding:2px'>17.50" * 10
    rules = "".join(f"p:not(.a{index}){{color:red}}" for index in range(400))
    words = "word " * 2000
    return {
        "nested elements": "<div>" * 25_000 + "x",
        "nested tables": "<table><td>x" * 5000,
        "nested tables, few": ("<table width=99%><td>x " * 24 + "</table>" * 24) * 30,
        "reopened formatting": f"<p>{formatting}" + "<p>x" * 20_000,
        "attributes": "<p " + " ".join(f"a{index}" for index in range(200_000)) + ">x",
        "table": f"<table>{cells * 2500}",
        "table, few": f"<table>{cells * 230}",
        "paragraphs, few": "<p>x</p>" * 7200,
        "declarations": f"<p style='{'background:red;border:1px solid red;' * 20}'>x" * 2500,
        "spanning cells": "<table border>" + "<tr><td colspan=1000 rowspan=1000>x" * 2000,
        "rules": f"<style>{rules * 30}</style>" + "<p>x" * 12_000,
        "rules, few": f"<style>{rules}</style>" + "<p>x" * 1000,
        "sibling selectors": "<style>i ~ p ~ p, :has(~ i){color:red}</style>" + "<p>x" * 7000,
        "nested selectors": f"<style>{':is(' * 12}i{' *)' * 12}{{color:red}}</style>"
        + "<div>" * 60,
        "nested grids": "<div style='display:grid;grid:auto/auto auto;height:50%'>x " * 60,
        "nested flexboxes": "<div style='display:flex;flex-flow:column wrap;height:99%'>x " * 60,
        "nested columns": "<div style='columns:2'>x " * 60 + words,
        "grid tracks": "<div style='display:grid;grid:repeat(9999,1px)/repeat(9999,1px)'>x</div>"
        * 900,
        "floats": "<style>i{float:left;width:1px}</style>" + "<i>x</i> y" * 7000,
        "generated text": f"<style>p::after{{content:'{words}'}}</style>" + "<p>" * 3000,
        "narrow text": "<div style='width:1px;word-break:break-all'>" + "x" * 1_900_000,
        "mixed directions": "a\u05d0" * 900_000,
        "narrow text, few": "<div style='width:1px;word-break:break-all'>" + "x" * 79_000,
        "mixed directions, few": "a\u05d0" * 15_500,
        "nested grids, few": ("<div style='display:grid;height:50%'>x " * 6 + "</div>" * 6) * 500,
        "combining marks": "a" + "\u0301" * 900_000,
        "font sizes": "".join(
            f"<i style='font-size:{9 + index / 9}px'>x</i>" for index in range(2000)
        ),
    }
