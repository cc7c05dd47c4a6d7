"""A DBOS application. POST a number to its port: it runs that many steps, and says how many succeeded."""

import sqlite3
import sys
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dbos import DBOS

from job import run_true

step = DBOS.step()(run_true)


@DBOS.workflow()
def chain(length: int) -> int:
    return sum(step() for _ in range(length))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        succeeded = chain(int(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(str(succeeded).encode())


class Server(ThreadingHTTPServer):
    # With the default of 5, some of a fan-out's requests would wait a second to connect.
    request_queue_size = 128


def main() -> None:
    # The file remembers the mode. `synchronous` stays at FULL, so each commit is durable.
    with closing(sqlite3.connect("dbos.sqlite")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    DBOS(
        config={
            "name": "steps",
            "system_database_url": "sqlite:///dbos.sqlite",
            # With more, the threads of a fan-out sleep on SQLite's lock.
            "sys_db_pool_size": 1,
            "enable_otlp": False,
        }
    )
    DBOS.launch()
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()


if __name__ == "__main__":
    main()
