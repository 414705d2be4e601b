const orphans = ["inputs", "steps"].map((table) => ({
  from: `${table}.workflow_id`,
  to: "workflows.id",
  column: "created_at",
  columnUnit: "milliseconds",
}));

const workflows = { table: "workflows", column: "completed_at", columnUnit: "milliseconds", orphans };

export default {
  retention: {
    succeeded: { ...workflows, where: "status = 'SUCCESS'", olderThan: "7 days", schedule: "0 3 * * *" },
    failed: { ...workflows, where: "status = 'ERROR'", olderThan: "90 days", schedule: "30 3 * * *" },
  },
};
