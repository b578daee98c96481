import duckdb

QUERY = """
with counted as (select team, points, count(*) over (partition by team) as games from scores),
lagged as (select team, points, lag(games, 1, 0) over (partition by team) as earlier from counted)
select team, sum(points) over (partition by team) from lagged order by team
"""


def bench_query():
    database = duckdb.connect()
    database.execute("create table scores (team integer, points double)")
    database.execute("insert into scores values (1, 3.0), (2, 1.0)")
    return lambda: database.execute(QUERY).fetchall()
