"""`facewitness references`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from facewitness.cli.options import add_model_arguments, expand_paths, open_detector
from facewitness.errors import FacewitnessError
from facewitness.references.enrolment import ALREADY_ENROLLED
from facewitness.references.store import ReferenceSet
from facewitness.report.messages import escape_control_characters, format_count, format_enrolment


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True)
    add_parser = actions.add_parser("add", help="enrol genuine photos or videos of one person")
    list_parser = actions.add_parser("list", help="list the enrolled people, or one person's photos")
    remove_parser = actions.add_parser("remove", help="erase a person, or some of their photos")
    for action, run in (
        (add_parser, add_references),
        (list_parser, list_references),
        (remove_parser, remove_references),
    ):
        action.add_argument("directory", type=Path, metavar="DIR", help="the reference set's directory")
        action.set_defaults(run=run)
    add_parser.add_argument("name", metavar="NAME")
    add_parser.add_argument("paths", nargs="+", metavar="PHOTO_OR_VIDEO", help="files, or directories of them")
    add_parser.add_argument("--same-person", action="store_true", help="skip no photo as apparently someone else")
    add_model_arguments(add_parser)
    list_parser.add_argument("name", nargs="?", metavar="NAME", help="list the ids of this person's photos")
    list_parser.add_argument("--out", type=Path, metavar="DIR", help="with NAME: save each stored crop as DIR/ID.jpg")
    remove_parser.add_argument("name", metavar="NAME")
    remove_parser.add_argument("--photo", type=int, nargs="+", action="extend", metavar="ID", help="erase only these")


def add_references(options: Namespace) -> int:
    """Return 1 if a file was unreadable, or if no photo was added or already enrolled."""
    detector, paths = open_detector(options), expand_paths(options.paths)
    references = ReferenceSet(options.directory, create=True)
    enrolment = detector.enrol(references, options.name, paths, same_person=options.same_person)
    print(*format_enrolment(enrolment), sep="\n")
    any_usable = enrolment.added or any(skipped.reason == ALREADY_ENROLLED for skipped in enrolment.skipped)
    return int(not any_usable or any(skipped.unreadable for skipped in enrolment.skipped))


def list_references(options: Namespace) -> int:
    references = ReferenceSet(options.directory)
    if options.name is not None:
        _list_photos(references, options.name, options.out)
    elif options.out:
        raise FacewitnessError("--out requires a NAME")
    else:
        for person, photo_count in references.people().items():
            print(f"{escape_control_characters(person)}: {format_count(photo_count, 'photo')}")
    return 0


def remove_references(options: Namespace) -> int:
    photo_count = ReferenceSet(options.directory).remove(options.name, options.photo)
    print(f"Removed {format_count(photo_count, 'photo')} of {escape_control_characters(options.name)}.")
    return 0


def _list_photos(references: ReferenceSet, name: str, output_directory: Path | None) -> None:
    """The crops are as private as the reference set, and overwrite nothing."""
    photo_ids = references.list_photo_ids(name)
    if output_directory:
        output_directory.mkdir(0o700, parents=True, exist_ok=True)
        if any(output_directory.iterdir()):
            raise FacewitnessError(f"{output_directory} is not empty: choose another --out")
    for photo_id in photo_ids:
        print(photo_id)
        if output_directory and (crop := references.get_crop(photo_id)):
            (path := output_directory / f"{photo_id}.jpg").touch(0o600)
            path.write_bytes(crop.jpeg)
