cmake_minimum_required(VERSION 3.20)
project(joinfit LANGUAGES C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

set(DIRECTIVES "language_level=3,boundscheck=False,wraparound=False,cdivision=True,initializedcheck=False")
file(GLOB_RECURSE SOURCES RELATIVE ${CMAKE_SOURCE_DIR} CONFIGURE_DEPENDS engine/*.pyx graph/*.pyx sql/*.pyx)

# Cython finds a .pxd by its installed name, so show it the folders as they are installed.
set(INSTALLED ${CMAKE_BINARY_DIR}/installed)
file(MAKE_DIRECTORY ${INSTALLED}/joinfit)
file(TOUCH ${INSTALLED}/joinfit/__init__.py)
foreach(folder engine graph sql)
  file(CREATE_LINK ${CMAKE_SOURCE_DIR}/${folder} ${INSTALLED}/joinfit/${folder} SYMBOLIC)
endforeach()

foreach(source ${SOURCES})
  cmake_path(GET source PARENT_PATH folder)
  cmake_path(GET source STEM name)
  string(MAKE_C_IDENTIFIER "${folder}/${name}" target)
  add_custom_command(
    OUTPUT ${target}.c
    COMMAND Python::Interpreter -m cython -X ${DIRECTIVES} -I ${INSTALLED} --depfile
            ${INSTALLED}/joinfit/${source} -o ${CMAKE_BINARY_DIR}/${target}.c
    DEPENDS ${source}
    DEPFILE ${target}.c.dep
    VERBATIM)
  Python_add_library(${target} MODULE WITH_SOABI ${target}.c)
  target_include_directories(${target} PRIVATE ${folder})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
  install(TARGETS ${target} DESTINATION joinfit/${folder})
endforeach()
