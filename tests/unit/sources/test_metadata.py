"""Reading licence names from package metadata."""

from composer.sources.metadata import debian_licences


def test_a_copyright_file_in_free_form_gives_no_name():
    assert debian_licences("This package was made by someone.\n\nFiles: all\nLicense: see below\n") == ()
