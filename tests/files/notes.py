from gpuseg.files.stamps import read_checked_note


def read_stamp(path):
    """The stamp that a file was written with; None unless gpuseg wrote it, and nothing else since."""
    return (read_checked_note(path) or {}).get("stamp")
