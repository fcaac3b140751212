"""`facewitness serve`."""

from argparse import ArgumentParser, Namespace

from facewitness.cli.options import add_detector_arguments, open_detector


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="address to listen on (default: loopback only)")
    parser.add_argument("--port", type=int, help="default: the first free port from 7860")
    parser.add_argument("--no-ui", dest="ui", action="store_false", help="serve only the HTTP API, without the page")
    add_detector_arguments(parser)
    parser.set_defaults(run=run_server)


def run_server(options: Namespace) -> int:
    from facewitness.web.malloc import limit_malloc_arenas

    limit_malloc_arenas()
    from facewitness.web.server import serve

    serve(open_detector(options), options.host, options.port, ui=options.ui)
    return 0
