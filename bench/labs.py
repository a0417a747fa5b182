"""Shares numbered trials out among several labs that run at once."""

from concurrent.futures import ProcessPoolExecutor


def add_option(parser):
    parser.add_argument("--labs", type=int, default=1, help="how many run at once, each on servers of its own (1)")


def shared_out(try_all, numbers, labs):
    """`try_all` gets one lab's numbers, and returns a list of results."""
    with ProcessPoolExecutor(labs) as pool:
        shares = pool.map(try_all, [numbers[lab::labs] for lab in range(labs)])
        return [result for share in shares for result in share]
