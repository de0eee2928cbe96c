/* Calls the controller a hundred times a second, and simulates the pendulum that it drives. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "controller.h"

enum { PERIOD_NANOSECONDS = 10000000 };

int main(int count, char **words) {
    const int periods = count > 1 ? atoi(words[1]) : 500;
    const float seconds = PERIOD_NANOSECONDS * 1e-9f;
    float plan[CONTROLLER_MAIN_PLAN_COUNT] = {0}, better[CONTROLLER_MAIN_OUT_PLAN_COUNT];
    float angle = 3.0f, speed = 0, torque;
    struct timespec due;

    controller_model *controller = controller_open(1); /* with one thread, a call waits for nothing */
    if (!controller) {
        fprintf(stderr, "%s\n", controller_error());
        return 1;
    }
    clock_gettime(CLOCK_MONOTONIC, &due);
    for (int period = 1; period <= periods; period++) {
        if (controller_main(controller, plan, &angle, &speed, better, &torque) != CONTROLLER_OK) {
            fprintf(stderr, "%s\n", controller_error());
            return 1;
        }
        memcpy(plan, better, sizeof plan);
        speed += seconds * (9.81f * sinf(angle) + torque);
        angle += seconds * speed;
        if (period % 50 == 0)
            printf("%4.1f s: height %5.2f, torque %5.2f\n", period * seconds, cosf(angle), torque);

        due.tv_nsec += PERIOD_NANOSECONDS;
        due.tv_sec += due.tv_nsec / 1000000000;
        due.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
    }
    controller_close(controller);
    return 0;
}
