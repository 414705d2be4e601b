async function enqueueEmptyTeams(memberships, tx) {
  const teams = memberships.map(({ team_id }) => team_id);
  const users = memberships.map(({ user_id }) => user_id);
  // Two members who leave at once take turns here, so that the second sees that the first has gone.
  await tx.query("SELECT FROM teams WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE", [teams]);
  // The memberships that the hook gets are still in the table.
  await tx.query(
    `SELECT pgdrain.enqueue('teams', id::text) FROM teams
     WHERE id = ANY ($1) AND NOT EXISTS (
       SELECT FROM memberships
       WHERE team_id = teams.id AND (team_id, user_id) NOT IN (SELECT * FROM unnest($1::int[], $2::int[])))`,
    [teams, users],
  );
}

export default {
  parents: {
    users: {},
    teams: { where: "NOT EXISTS (SELECT FROM memberships WHERE team_id = teams.id)" },
  },
  hooks: { memberships: { beforeDelete: enqueueEmptyTeams } },
};
