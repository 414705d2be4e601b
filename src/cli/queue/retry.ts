import { retryDrain } from "../../store/pauses.ts";
import type { Session } from "../session.ts";
import { steerDrain } from "./show.ts";

export function retry(session: Session, id: string): Promise<void> {
  return steerDrain(session, id, retryDrain);
}
