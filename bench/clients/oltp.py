"""Run oltp.lua in sysbench as a client. With `prepare` in place of SECONDS, create its table."""

import json
import os
import subprocess
import sys
from pathlib import Path

host, port, seconds = sys.argv[1:]
command = [
    *("sysbench", Path(__file__).with_suffix(".lua"), "--table-size=100000", "--mysql-ignore-errors="),
    *(f"--mysql-host={host}", f"--mysql-port={port}", "--mysql-db=app"),
    *(f"--mysql-user={os.environ['APP_USER']}", f"--mysql-password={os.environ['APP_PASSWORD']}"),
]
if seconds == "prepare":
    sys.exit(subprocess.run([*command, "prepare"]).returncode)

version = subprocess.check_output(["sysbench", "--version"], text=True).strip()
report = {"driver": f"{version} oltp_read_write", "acknowledged": 0, "errors": [], "slowest_ms": 0}
complaint = "sysbench gave no reason."
command += ["--threads=4", "--rate=20", f"--time={seconds}", "run"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sysbench:
    for line in sysbench.stdout:
        word, _, rest = line.strip().partition(" ")
        if word not in ("committed", "failed"):
            complaint = rest if word == "FATAL:" else complaint
            sys.stderr.write(line)
            continue
        if report["acknowledged"]:
            report["slowest_ms"] = max(report["slowest_ms"], int(rest))
        if word == "failed":
            report["errors"].append(complaint)
        else:
            report["acknowledged"] += 1
            if report["acknowledged"] == 1:
                print("ready", flush=True)
if sysbench.returncode:
    report["errors"].append(f"sysbench exited {sysbench.returncode}: {complaint}")
print(json.dumps(report))
