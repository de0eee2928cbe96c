# cmake -S examples/controller -B build && cmake --build build && build/pendulum
cmake_minimum_required(VERSION 3.18)
project(pendulum C)

find_package(Threads REQUIRED)
find_program(PYTHON python REQUIRED)

add_custom_command(
  OUTPUT controller.o controller.h
  COMMAND ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/export.py controller.bef
  COMMAND ${PYTHON} -m befit link controller.bef -o controller.o
  DEPENDS export.py)

add_executable(pendulum main.c controller.h controller.o)
target_include_directories(pendulum PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(pendulum PRIVATE m Threads::Threads)
