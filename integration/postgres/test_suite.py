from vecpress.testing import StoreSuite


class TestPostgres(StoreSuite):
    pass
