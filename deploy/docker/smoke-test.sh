#!/bin/sh
# On a machine with Docker: builds the image, starts a throw-away site, passes a sealed message
# through it, and removes it all. Further arguments go to `docker compose`: try --profile cluster.
# COMPOSE_FILE applies here too, from .env or the environment, so it can leave Grafana out.
set -eu
cd "$(dirname "$0")/../.."
export COMPOSE_PROJECT_NAME="twinseal-smoke-$$" COMPOSE_PROFILES=
export TWINSEAL_DOMAIN=smoke.test TWINSEAL_HOSTNAME= TWINSEAL_WITHOUT_KEY=refuse
export TWINSEAL_MAIL_SERVICE=
# Loopback, and ports that Docker picks, so that a real site on this machine is not disturbed.
export TWINSEAL_SMTP=127.0.0.1: TWINSEAL_SUBMISSION=127.0.0.1: TWINSEAL_IMAPS=127.0.0.1:
export TWINSEAL_HTTPS=127.0.0.1: TWINSEAL_GRAFANA=127.0.0.1:
trap 'status=$?; [ $status = 0 ] || docker compose "$@" logs --tail 20
      docker compose "$@" down --volumes; exit $status' EXIT

docker compose "$@" up --build --wait
docker compose "$@" run --rm -T --entrypoint sh admin -s <deploy/docker/smoke-mail.sh
echo "The smoke test passed."
