"""An id for each import or commit, by which it can be retracted alone."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("batches", "retractions"):
        op.add_column(table, sa.Column("import_id", sa.Text))
