"""The process behind `Traffic`. It runs until its input closes, then prints the result as JSON.

Six clients run 10 ms transactions that update one hot row and insert into a ledger; two clients read. Nothing is
retried. Two nodes that write at once conflict on the hot row, so a careless switchover shows as failed writes.
Like a real application, each client begins with a driver's query and keeps the ids of an AUTO_INCREMENT key.
"""

import itertools
import json
import select
import sys
import threading
import time
from dataclasses import asdict

from tests.lab.accounts import APP
from tests.lab.client import Client, SqlError
from tests.lab.traffic import Result

WRITERS, READERS = 6, 2
TRANSACTION, PAUSE = 0.01, 0.02
START_UP_QUERY = "/* lab */ SELECT @@session.auto_increment_increment, @@sql_mode"


def connect(address):
    client = Client(address, APP, "app")
    client.sql(START_UP_QUERY)
    return client


class Load:
    def __init__(self):
        self.stopping = threading.Event()
        self.writes = []
        self.reads = []
        self.result = Result()

    def write(self, client):
        client.sql("BEGIN", "INSERT INTO ledger (node) VALUES (whoami())")
        key = client.insert_id
        [(turn, node)] = client.sql("UPDATE hot SET n = n + 1 WHERE id = 1", "SELECT n, whoami() FROM hot FOR UPDATE")
        time.sleep(TRANSACTION)
        client.sql("COMMIT")
        self.writes.append((int(turn), node, key, time.monotonic()))

    def read(self, client):
        [(node,)] = client.sql("SELECT whoami() FROM hot")
        self.reads.append((node, time.monotonic()))

    def run_client(self, address, operation, failures, working):
        client, last = None, False
        while not last:
            last = self.stopping.is_set()
            try:
                client = client or connect(address)
                operation(client)
                working.set()
            except (SqlError, OSError) as error:
                failures.append(str(error))
                if client:
                    client.close()
                client = None
            time.sleep(PAUSE)

    def summary(self, start, end):
        result, writes = self.result, sorted(self.writes)
        result.acknowledged = [key for _, _, key, _ in writes]
        result.writers = [node for node, _ in itertools.groupby(node for _, node, _, _ in writes)]
        for node, _ in self.reads:
            result.reads[node] = result.reads.get(node, 0) + 1
        result.write_stall = _longest_gap([write[-1] for write in writes], start, end)
        result.read_stall = _longest_gap([at for _, at in self.reads], start, end)
        return result


def _longest_gap(times, start, end):
    times = sorted([start, end, *(at for at in times if at > start)])
    return max(later - earlier for earlier, later in itertools.pairwise(times))


def main(addresses, limit):
    load = Load()
    jobs = [(load.write, load.result.failed_writes)] * WRITERS + [(load.read, load.result.failed_reads)] * READERS
    clients = [(address, *job, threading.Event()) for address, job in zip(itertools.cycle(addresses), jobs)]
    threads = [threading.Thread(target=load.run_client, args=client, daemon=True) for client in clients]
    for thread in threads:
        thread.start()
    if not all(working.wait(30) for *_, working in clients):
        sys.exit(f"A client never succeeded: {set(load.result.failed_writes + load.result.failed_reads)}")
    print("ready", flush=True)
    start = time.monotonic()
    select.select([sys.stdin], [], [], limit)
    load.stopping.set()
    end = time.monotonic()
    for thread in threads:
        thread.join()
    json.dump(asdict(load.summary(start, end)), sys.stdout)


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), float(sys.argv[2]))
