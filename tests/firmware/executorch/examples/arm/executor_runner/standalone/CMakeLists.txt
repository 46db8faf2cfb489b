cmake_minimum_required(VERSION 3.24)
project(standalone C)
add_subdirectory(.. runner)
