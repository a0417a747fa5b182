"""A disk that fills at any byte of a frame."""

import errno
import itertools

from proxydeck.errors import InputError
from proxydeck.model.address import Address
from proxydeck.model.frame import Frame, ProxyFrame
from proxydeck.recording.reader import Recording
from proxydeck.recording.recorder import Recorder


def frame(at):
    return Frame(at, (ProxyFrame(Address("proxy1", 6032), at, version="2.7.1"),))


def leave_room(file, room):
    write, limit = file.write, file.tell() + room

    def limited(data):
        if file.tell() >= limit:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(data[: limit - file.tell()])

    file.write = limited


def test_the_error_counts_exactly_the_frames_that_open(tmp_path):
    for room in itertools.count():
        recorder = Recorder(tmp_path / str(room))
        recorder.add(frame(1.8e9))
        leave_room(recorder._file, room)
        try:
            recorder.add(frame(1.8e9 + 1))
        except InputError as error:
            assert "keeps the frames so far: 1." in str(error)
            assert len(list(Recording(recorder.path).frames())) == 1
        else:
            recorder.close()
            break
    assert room > 10
