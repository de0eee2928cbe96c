import tarfile


def unpack(archive, folder):
    """One of our own archives. The argument `filter`, which later Pythons warn without, came only with 3.11.4."""
    with tarfile.open(archive) as opened:
        opened.extraction_filter = lambda member, _: member
        opened.extractall(folder)
