import { PrismaPg } from "@prisma/adapter-pg";
import { cancelDrain, enqueue, getDrain } from "pg-drain";
import { PrismaClient } from "./generated/client.ts";

export const prisma = new PrismaClient({ adapter: new PrismaPg({ connectionString: process.env.DATABASE_URL }) });

/** Hides the tenant and requests its drain. Both commit, or neither does. */
export async function offboard(slug: string, delay?: string): Promise<void> {
  await prisma.$transaction(async (tx) => {
    await tx.tenant.update({ where: { id: slug }, data: { deletedAt: new Date() } });
    const { id: drainId } = await enqueue(tx, { table: '"Tenant"', key: slug, delay });
    await tx.offboarding.upsert({ where: { slug }, create: { slug, drainId }, update: { drainId } });
  });
}

/** Throws, and leaves the tenant hidden, once the drain has deleted anything. */
export async function keep(slug: string): Promise<void> {
  await prisma.$transaction(async (tx) => {
    const { drainId } = await tx.offboarding.delete({ where: { slug } });
    await cancelDrain(tx, drainId);
    await tx.tenant.update({ where: { id: slug }, data: { deletedAt: null } });
  });
}

/** What to show the customer. */
export async function progressOf(slug: string): Promise<string> {
  const offboarding = await prisma.offboarding.findUnique({ where: { slug } });
  if (!offboarding) return "not being deleted";
  const { status, progress } = await getDrain(prisma, offboarding.drainId);
  if (status === "completed") return "deleted";
  if (status !== "running" || !progress.estimatedRows) return status;
  return `${Math.min(99, Math.floor((100 * progress.rows) / progress.estimatedRows))}% deleted`;
}
