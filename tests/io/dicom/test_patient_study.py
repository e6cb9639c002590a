import highdicom
import pytest
from pydicom import Dataset, uid
from pydicom.datadict import DicomDictionary

from relumen.io.dicom.patient_study import copy_patient_and_study


def create_highdicom_instance(source):
    instance = highdicom.SOPClass(
        study_instance_uid=source.StudyInstanceUID,
        series_instance_uid="1.2.4",
        series_number=1,
        sop_instance_uid="1.2.5",
        sop_class_uid=source.SOPClassUID,
        instance_number=1,
        modality="MR",
    )
    instance.copy_patient_and_study_information(source)
    return instance


@pytest.mark.parametrize("has_all_attributes", [False, True])
def test_copied_attributes_match_highdicom(has_all_attributes):
    source = Dataset()
    if has_all_attributes:
        for tag, (vr, *_) in DicomDictionary.items():
            if vr != "NONE":
                source.add_new(tag, vr[:2], None)
        source.PatientName = "Doe^Jane"
        source.PatientWeight = 70
    source.SOPClassUID = uid.MRImageStorage
    source.SOPInstanceUID = "1.2.6"
    source.StudyInstanceUID = "1.2.3"
    expected = create_highdicom_instance(source)
    series_and_instance_keywords = {
        *("SOPClassUID", "SOPInstanceUID", "InstanceNumber", "Manufacturer", "Modality"),
        *("InstanceCreationDate", "InstanceCreationTime", "ContentDate", "ContentTime"),
        *("SeriesInstanceUID", "SeriesNumber"),
    }

    actual = Dataset()
    copy_patient_and_study(source, actual)

    assert set(actual.dir()) == set(expected.dir()) - series_and_instance_keywords
    assert all(element.value == expected[element.tag].value for element in actual)
