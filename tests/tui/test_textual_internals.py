"""The private parts of Textual that tui/terminal.py relies on. If one moves, adapt that file."""

import inspect

from textual._xterm_parser import XTermParser
from textual.app import App
from textual.drivers import _writer_thread
from textual.drivers.linux_driver import LinuxDriver

from proxydeck.tui import terminal


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_the_overridden_methods_are_there_and_are_used():
    assert parameters(App._display) == parameters(terminal.TerminalApp._display)
    assert parameters(App._fatal_error) == parameters(LinuxDriver.run_input_thread) == ["self"]
    assert "self._fatal_error()" in inspect.getsource(App._handle_exception)
    assert "self._exception = error" in inspect.getsource(App._handle_exception)
    assert "self.run_input_thread()" in inspect.getsource(LinuxDriver)


def test_output_goes_through_a_queue_that_is_longer_than_our_backlog():
    assert "self._writer_thread = WriterThread(self._file)" in inspect.getsource(LinuxDriver)
    # One frame takes up to three writes.
    assert _writer_thread.WriterThread(None)._queue.maxsize > terminal._LONGEST_BACKLOG + 3


def test_esc_is_kept_apart_from_the_next_key():
    events = XTermParser().feed(f"\x1b{terminal._IDLE_KEY}q")
    assert [event.key for event in events] == ["escape", "kp_begin", "q"]
