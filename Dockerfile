FROM node:24-slim AS build
WORKDIR /build
COPY package.json package-lock.json ./
# No dependency needs its install script, and ours needs the sources.
RUN npm ci --ignore-scripts
COPY tsconfig.json ./
COPY src src
RUN npx tsc && chmod +x dist/cli/main.js

FROM node:24-slim AS dependencies
WORKDIR /build
COPY package.json package-lock.json ./
RUN npm ci --omit=dev --ignore-scripts

FROM node:24-slim
ENV NODE_ENV=production
COPY --from=dependencies /build /opt/pg-drain
COPY --from=build /build/dist /opt/pg-drain/dist
COPY migrations /opt/pg-drain/migrations
COPY orm /opt/pg-drain/orm
# The second link lets a configuration in any directory import "pg-drain".
RUN ln -s /opt/pg-drain/dist/cli/main.js /usr/local/bin/pg-drain \
  && mkdir /node_modules && ln -s /opt/pg-drain /node_modules/pg-drain

# Mount the configuration here.
WORKDIR /etc/pg-drain
# The user "node", by number so that Kubernetes can verify runAsNonRoot.
USER 1000:1000
EXPOSE 9464
# Liveness only: restarting a worker does not help while the database is down.
ENV HEALTHCHECK_URL=http://127.0.0.1:9464/healthz
HEALTHCHECK --interval=15s --timeout=5s --start-period=30s \
  CMD ["node", "-e", "fetch(process.env.HEALTHCHECK_URL).then((reply) => process.exit(reply.ok ? 0 : 1))"]
ENTRYPOINT ["pg-drain"]
CMD ["worker"]
