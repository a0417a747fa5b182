from proxydeck.doctor.fix import *  # noqa: F403 MOVED
