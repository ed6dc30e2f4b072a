"""Make the tables, or a token to try the desk with. Run `python -m support_desk.manage --help`."""

import argparse
import os
import time

import jwt
import psycopg
from langgraph.checkpoint.postgres import PostgresSaver

TABLES = """
CREATE TABLE IF NOT EXISTS orders (id text PRIMARY KEY, customer text NOT NULL, item text NOT NULL, cents int NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (
    order_id text PRIMARY KEY REFERENCES orders, cents int NOT NULL, approved_by text NOT NULL
);
CREATE TABLE IF NOT EXISTS open_threads (
    customer text PRIMARY KEY, approvals json NOT NULL, since timestamptz NOT NULL DEFAULT now()
);
"""
SAMPLES = """
INSERT INTO orders VALUES
    ('A-1', 'customer-1', 'Kettle', 3900), ('A-2', 'customer-1', 'Toaster', 5400), ('B-1', 'customer-2', 'Lamp', 2500)
ON CONFLICT DO NOTHING
"""


def set_up(url: str, samples: bool) -> None:
    """Run it once for each deployment, and not in each server process: two migrations at once collide."""
    with PostgresSaver.from_conn_string(url) as checkpointer:
        checkpointer.setup()
    with psycopg.connect(url) as db:
        db.execute(TABLES + SAMPLES if samples else TABLES)


def token(secret: str, user: str, staff: bool) -> str:
    claims = {"sub": user, "role": "staff" if staff else "customer", "exp": int(time.time()) + 3600}
    return jwt.encode(claims, secret, algorithm="HS256")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("setup", help="make the tables").add_argument("--samples", action="store_true")
    signing = commands.add_parser("token", help="print a token that lasts an hour")
    signing.add_argument("user")
    signing.add_argument("--staff", action="store_true")
    args = parser.parse_args()
    if args.command == "setup":
        set_up(os.environ["DATABASE_URL"], args.samples)
    else:
        print(token(os.environ["DESK_JWT_SECRET"], args.user, args.staff))
