/** Gives a function that puts plain data back as it is now. Each object stays the one that the work holds on to. */
export function savepoint(state: object): () => void {
  const contents = new Map<object, PropertyDescriptorMap>();
  const objects = new Set([state]);
  for (const object of objects) {
    contents.set(object, Object.getOwnPropertyDescriptors(object));
    for (const value of Object.values(object)) if (typeof value === "object" && value !== null) objects.add(value);
  }
  return () => {
    for (const [object, properties] of contents) {
      for (const name of Object.keys(object)) Reflect.deleteProperty(object, name);
      Object.defineProperties(object, properties);
    }
  };
}
