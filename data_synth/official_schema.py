"""A record of ground truth: a page of OmniDocBench, or a document of MPDocBench or MarathonDocBench."""

from typing import Annotated, Any

from pydantic import BaseModel, Field, FiniteFloat

# Ids order the headings, so one in quotes must be read as the number that it is.
RegionId = Annotated[int | str, Field(union_mode="left_to_right")]


class Region(BaseModel):
    category_type: str
    anno_id: RegionId | None = None
    order: FiniteFloat | None = None
    page_id: int | None = None
    ignore: bool | None = None
    poly: list[FiniteFloat] | None = None
    attribute: dict[str, Any] | None = None
    text: str | None = None
    latex: str | None = None
    html: str | None = None
    merged_html: str | None = None


class _Relation(BaseModel):
    source_anno_id: RegionId
    target_anno_id: RegionId
    relation_type: str


class _Extra(BaseModel):
    relation: list[_Relation] = []


class PageInfo(BaseModel):
    image_path: str
    images_list: list[str] | None = Field(None, min_length=1)
    page_attribute: dict[str, Any] | None = None
    width: list[FiniteFloat] | FiniteFloat | None = None
    height: list[FiniteFloat] | FiniteFloat | None = None


class GroundTruth(BaseModel):
    page_info: PageInfo
    layout_dets: list[Region]
    extra: _Extra | None = None

    def links(self, kind: str) -> tuple[tuple[RegionId, RegionId], ...]:
        """Return the source and the target of each relation of this kind."""
        relations = self.extra.relation if self.extra else []
        return tuple((x.source_anno_id, x.target_anno_id) for x in relations if x.relation_type == kind)
