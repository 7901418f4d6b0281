"""study.json, which lists the results that make up a study."""

import pytest

from fleeting.storage.files import StorageError
from fleeting.storage.study import StudyMember, read_study, write_study


@pytest.mark.parametrize("name", ["../elsewhere", "../two\nlines", "a\0b"])
def test_a_member_must_be_a_folder_inside_the_study(tmp_path, name):
    write_study(tmp_path, {name: StudyMember()})
    with pytest.raises(StorageError, match=r"study\.json is damaged \(.*\)\. Delete it"):
        read_study(tmp_path)
