"""Makes seeded random file operations in the working directory, and prints each result.

With no seed, it prints the tree.
"""

import ctypes
import errno
import os
import random
import stat
import sys
import zlib

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
RENAME_NOREPLACE = 1
RENAME_EXCHANGE = 2
# Overlaid paths and the directories above them are chosen often, whether or not they still exist.
FAVOURITES = ["build", "big.bin", "app", "app/web", "app/web/modules", "app/data.bin", "src"]


def walk(top: str = "") -> list[str]:
    paths = []
    for name in sorted(os.listdir(top or ".")):
        path = os.path.join(top, name)
        if path != ".git":
            paths.append(path)
            if stat.S_ISDIR(os.lstat(path).st_mode):
                paths += walk(path)
    return paths


def print_tree() -> None:
    for path in walk():
        mode = os.lstat(path).st_mode
        contents: object = ""
        if stat.S_ISLNK(mode):
            contents = os.readlink(path)
        elif stat.S_ISREG(mode):
            with open(path, "rb") as file:
                contents = zlib.crc32(file.read())
        print(path, oct(mode), contents)


def renameat2(old: str, new: str, flags: int) -> None:
    if LIBC.renameat2(AT_FDCWD, old.encode(), AT_FDCWD, new.encode(), flags):
        raise OSError(ctypes.get_errno(), "renameat2")


def rename_from_descriptors(old: str, new: str) -> None:
    source, target = (os.open(os.path.dirname(path) or ".", os.O_PATH) for path in (old, new))
    os.rename(os.path.basename(old), os.path.basename(new), src_dir_fd=source, dst_dir_fd=target)


def append(path: str, text: str) -> None:
    with open(path, "a") as file:
        file.write(text)


def remove_tree(path: str, _: str) -> None:
    if stat.S_ISDIR(os.lstat(path).st_mode):
        for name in sorted(os.listdir(path)):
            remove_tree(os.path.join(path, name), "")
        os.rmdir(path)
    else:
        os.unlink(path)


def toggle_writing(path: str, _: str) -> None:
    os.chmod(path, stat.S_IMODE(os.stat(path).st_mode) ^ stat.S_IWUSR)


def operate(seed: int) -> None:
    rng = random.Random(seed)
    top = os.getcwd()
    operations = {
        "rename": os.rename,
        "rename absolute": lambda old, new: os.rename(f"{top}/{old}", f"{top}/{new}"),
        "rename with slashes": lambda old, new: os.rename(old + "/", new + "/"),
        "rename from descriptors": rename_from_descriptors,
        "rename without replacing": lambda old, new: renameat2(old, new, RENAME_NOREPLACE),
        "exchange": lambda old, new: renameat2(old, new, RENAME_EXCHANGE),
        "link": lambda old, new: os.link(old, new, follow_symlinks=False),
        "link following": lambda old, new: os.link(old, new, src_dir_fd=os.open(".", os.O_PATH)),
        "symlink": lambda old, new: os.symlink(os.path.basename(old), new),
        "unlink": lambda old, _: os.unlink(old),
        "rmdir": lambda old, _: os.rmdir(old),
        "remove tree": remove_tree,
        "mkdir": lambda _, new: os.mkdir(new),
        "append": append,
        "create": lambda old, new: append(new, old),
        "chmod": toggle_writing,
    }

    def existing() -> str:
        paths = [path for path in walk() if "filler" not in path and path != ".gitignore"]
        return rng.choice(paths if paths and rng.random() < 0.7 else FAVOURITES)

    for step in range(40):
        name, old, new = rng.choice(list(operations)), existing(), existing()
        if rng.random() < 0.6:
            new = os.path.join(rng.choice([new, os.path.dirname(new)]), f"new{step}")
        # Kernels differ in which error they find first, if one path is also beneath the other.
        is_nested = os.path.commonpath([old, new]) in (old, new)
        if is_nested and name in ("exchange", "rename with slashes"):
            continue
        try:
            operations[name](old, new)
            print(name, old, new, "succeeded")
        except OSError as error:
            print(name, old, new, errno.errorcode[error.errno or 0])


# Root has no capabilities in the sandbox, so it gives them up outside too.
LIBC.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)())
for argument in sys.argv[1:]:
    operate(int(argument))
print("tree")
print_tree()
