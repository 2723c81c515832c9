"""One table, as spreadsheets save it. `text` and `data` must find it in each."""

CLEAN = 'zip,name,amount\n007,Zoë,1234.5\n010,"a\nb",-5.25\n'
SEMICOLONS = 'zip;name;amount\n007;Zoë;1.234,50\n010;"a\nb";-5,25\n'
SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("t\n", "t\r\n").replace("5\n", "5\r\n"),
    "semicolons": SEMICOLONS,
    "sep line": f"\ufeffsep=;\r\n{SEMICOLONS}",
    "blank rows": "\n" + CLEAN.replace("5\n", "5\n\n,,\n"),
    "empty columns": CLEAN.replace("t\n", "t,,\n").replace("5\n", "5,,\n"),
    "title": f"Sales, by zip;;\n;;\n{SEMICOLONS}",
    "bare title": f"Sales\n{CLEAN}",
    "export details": f"Report,Sales\nMade by,Ann\n\n{CLEAN}",
    "bank": f"Account:,12345\nFrom:,2024-01-01\nTo:,2024-01-31\nBalance:,5\n{CLEAN}\nBalance:,7\n",
    "padded bank": f"Account:;12345;\nOwner:;Ann;\n{SEMICOLONS}",
    "merged headings": f"Who;;Sum;\n{SEMICOLONS}",
    "units": CLEAN.replace("t\n", "t\n-,,EUR/kg\n"),
    "units in brackets": CLEAN.replace("t\n", "t\n,,(widgets)\n"),
    "total": f"{SEMICOLONS}Total;;1.229,25\n",
    "subtotals": CLEAN.replace("010", "Subtotal,,1234.5\n010")
    + "010 Total,,-5.25\nTotal,,1229.25\n",
    "footnotes": f"{CLEAN}Total,,1229.25\n,,\nSource: the shop,,\n* Before tax\n",
    "code fence": f"```csv\n{CLEAN}```\n",
    "repeated header": CLEAN.replace("010", "zip,name,amount\n010"),
    "guarded zeros": CLEAN.replace("007", '="007"'),
}
