# A GPU for each replica: docker compose -f docker/compose.yaml -f docker/compose.cuda.yaml up
services:
  pull:
    image: tombola:cuda
    build:
      context: ..
      dockerfile: docker/Dockerfile.cuda

  replica-1:
    image: tombola:cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["0"], capabilities: [gpu] }

  replica-2:
    image: tombola:cuda
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, device_ids: ["1"], capabilities: [gpu] }
