"""The attributes of the Patient and Study information entities (DICOM PS3.3, C.7.1 and C.7.2)."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydicom import Dataset

# Type 2 attributes of the mandatory modules, which must be present even if empty.
_REQUIRED_KEYWORDS = """
    PatientName PatientID PatientBirthDate PatientSex StudyDate StudyTime StudyID AccessionNumber
    ReferringPhysicianName
"""
_OPTIONAL_KEYWORDS_BY_MODULE = {
    "Patient": """
        ReferencedPatientSequence IssuerOfPatientID TypeOfPatientID
        IssuerOfPatientIDQualifiersSequence SourcePatientGroupIdentificationSequence
        GroupOfPatientsIdentificationSequence PatientBirthTime PatientBirthDateInAlternativeCalendar
        PatientDeathDateInAlternativeCalendar PatientAlternativeCalendar QualityControlSubject
        StrainDescription StrainNomenclature StrainStockSequence StrainAdditionalInformation
        StrainCodeSequence GeneticModificationsSequence OtherPatientNames OtherPatientIDsSequence
        ReferencedPatientPhotoSequence EthnicGroupCodeSequence PatientSpeciesDescription
        PatientSpeciesCodeSequence PatientBreedDescription PatientBreedCodeSequence
        BreedRegistrationSequence ResponsiblePerson ResponsiblePersonRole ResponsibleOrganization
        PatientComments PatientIdentityRemoved DeidentificationMethod
        DeidentificationMethodCodeSequence
    """,
    "Clinical Trial Subject": """
        ClinicalTrialSponsorName ClinicalTrialProtocolID ClinicalTrialProtocolName
        IssuerOfClinicalTrialProtocolID OtherClinicalTrialProtocolIDsSequence ClinicalTrialSiteID
        ClinicalTrialSiteName IssuerOfClinicalTrialSiteID ClinicalTrialSubjectID
        IssuerOfClinicalTrialSubjectID ClinicalTrialSubjectReadingID
        IssuerOfClinicalTrialSubjectReadingID ClinicalTrialProtocolEthicsCommitteeName
        ClinicalTrialProtocolEthicsCommitteeApprovalNumber
    """,
    "General Study": """
        IssuerOfAccessionNumberSequence ReferringPhysicianIdentificationSequence
        ConsultingPhysicianName ConsultingPhysicianIdentificationSequence StudyDescription
        ProcedureCodeSequence PhysiciansOfRecord PhysiciansOfRecordIdentificationSequence
        NameOfPhysiciansReadingStudy PhysiciansReadingStudyIdentificationSequence
        ReferencedStudySequence StudyInstanceUID RequestingService RequestingServiceCodeSequence
        ReasonForPerformedProcedureCodeSequence
    """,
    "Patient Study": """
        AdmittingDiagnosesDescription AdmittingDiagnosesCodeSequence PatientAge PatientSize
        PatientSizeCodeSequence PatientBodyMassIndex MeasuredAPDimension MeasuredLateralDimension
        PatientWeight MedicalAlerts Allergies Occupation SmokingStatus AdditionalPatientHistory
        PregnancyStatus LastMenstrualDate PatientSexNeutered ReasonForVisit
        ReasonForVisitCodeSequence AdmissionID IssuerOfAdmissionIDSequence ServiceEpisodeID
        ServiceEpisodeDescription IssuerOfServiceEpisodeIDSequence PatientState
    """,
    "Clinical Trial Study": """
        ClinicalTrialTimePointID ClinicalTrialTimePointDescription
        LongitudinalTemporalOffsetFromEvent LongitudinalTemporalEventType
        ClinicalTrialTimePointTypeCodeSequence IssuerOfClinicalTrialTimePointID
        ConsentForClinicalTrialUseSequence
    """,
}


def copy_patient_and_study(source: "Dataset", target: "Dataset") -> None:
    """Copy the patient and study attributes of `source`, and add missing type 2 ones as empty."""
    for keyword in _REQUIRED_KEYWORDS.split():
        setattr(target, keyword, None)
    for keyword in " ".join([_REQUIRED_KEYWORDS, *_OPTIONAL_KEYWORDS_BY_MODULE.values()]).split():
        if keyword in source:
            target.add(source[keyword])
