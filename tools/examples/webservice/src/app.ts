// The HTTP interface: /api/me/devices and /api/me/viewer.
import express, { type NextFunction, type Request, type Response } from "express";
import { NetworkError, PsspError } from "pssp";

import { type Devices, MAX_DEVICES_PER_USER, TooManyDevicesError } from "./devices";
import type { DeviceStore } from "./store";
import type { Authenticate } from "./users";
import type { Viewers } from "./viewers";

const MAX_NAME_CHARACTERS = 100;

type UserResponse = Response<unknown, { user: string }>;

class HttpError extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

function nameFrom(body: unknown = {}): string {
  const { name = "" } = body as { name?: unknown };
  if (Array.isArray(body) || typeof name !== "string" || name.length > MAX_NAME_CHARACTERS) {
    const problem = `send an object whose name is text of up to ${MAX_NAME_CHARACTERS} characters`;
    throw new HttpError(400, "invalid_request", problem);
  }
  return name;
}

function toHttpError(error: unknown): HttpError {
  if (error instanceof HttpError) return error;
  if (error instanceof TooManyDevicesError) {
    return new HttpError(
      409,
      "too_many_devices",
      `a user may have ${MAX_DEVICES_PER_USER} devices`,
    );
  }
  if (error instanceof PsspError) {
    console.error(`broker: ${error.code}: ${error.message}`);
    return error instanceof NetworkError || error.retryAfterMs !== undefined
      ? new HttpError(503, "broker_unavailable", "the broker is not available; try again later")
      : new HttpError(502, "broker_refused", "the broker refused this service; see its log");
  }
  const { status } = error as { status?: number }; // From Express: a bad body or path.
  if (status !== undefined && status >= 400 && status < 500) {
    const problem = "the path must be well-formed, and the body a JSON object of up to 4 KiB";
    return new HttpError(status, "invalid_request", problem);
  }
  console.error(error);
  return new HttpError(500, "internal_error", "the service failed; see its log");
}

/** The parts that can be switched off. Without any, the service only lists. */
export interface Parts {
  devices?: Devices;
  viewers?: Viewers;
  dashboard?: express.Router;
}

export function createApp(
  authenticate: Authenticate,
  store: DeviceStore,
  { devices, viewers, dashboard }: Parts,
): express.Express {
  const enabled = (): Devices => {
    if (devices) return devices;
    throw new HttpError(503, "provisioning_disabled", "device provisioning is switched off");
  };
  const app = express().disable("x-powered-by").disable("etag");

  app.use("/api/me", (request: Request, response: UserResponse, next: NextFunction) => {
    response.set("Cache-Control", "no-store");
    const user = authenticate(request.get("Authorization"));
    if (user === undefined) {
      response.set("WWW-Authenticate", "Bearer");
      throw new HttpError(401, "unauthenticated", "send Authorization: Bearer with a valid token");
    }
    response.locals.user = user;
    next();
  });
  app.use("/api/me", express.json({ limit: "4kb", type: () => true }));

  app.get("/api/me/devices", async (_request, response: UserResponse) => {
    response.json({ devices: await store.list(response.locals.user) });
  });

  app.post("/api/me/devices", async (request, response: UserResponse) => {
    const name = nameFrom(request.body);
    response.status(201).json(await enabled().register(response.locals.user, name));
  });

  app.delete("/api/me/devices/:id", async (request, response: UserResponse) => {
    if (!(await enabled().delete(response.locals.user, request.params.id))) {
      throw new HttpError(404, "not_found", "you have no such device");
    }
    response.status(204).end();
  });

  app.post("/api/me/viewer", async (_request, response: UserResponse) => {
    if (!viewers) throw new HttpError(503, "viewers_disabled", "viewers are switched off");
    response.status(201).json(await viewers.create(response.locals.user));
  });

  if (dashboard) app.use(dashboard);
  app.use(() => {
    throw new HttpError(404, "not_found", "there is no such path");
  });
  app.use((error: unknown, _request: Request, response: Response, next: NextFunction) => {
    if (response.headersSent) {
      next(error);
      return;
    }
    const { status, code, message } = toHttpError(error);
    if (code === "broker_unavailable") response.set("Retry-After", "5");
    response.status(status).json({ error: code, message });
  });
  return app;
}
