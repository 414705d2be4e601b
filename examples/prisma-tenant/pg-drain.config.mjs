// Prisma's names have capitals, so each is quoted as in SQL.
export default {
  parents: { '"Tenant"': { where: '"deletedAt" IS NOT NULL' } },
  follow: ['"User"."tenantId"'],
  links: [{ from: '*."tenantId"', to: '"Tenant".id' }],
};
