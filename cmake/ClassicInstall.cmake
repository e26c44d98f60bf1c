# What pip would otherwise do: choose the interpreter, and install the package, its command and its version.

function(imports_gnuradio result candidate)
  execute_process(COMMAND ${candidate} -P -c "from gnuradio import gr"
    RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# find_package(Python) would take the first interpreter, with or without GNU Radio. -P needs Python 3.11.
find_program(Python_EXECUTABLE python3 VALIDATOR imports_gnuradio DOC "The Python that has GNU Radio")
if(NOT Python_EXECUTABLE)
  message(FATAL_ERROR "Found no Python 3.11 or later that imports GNU Radio. "
    "Install GNU Radio, or name the interpreter with -DPython_EXECUTABLE=PATH.")
endif()

function(ask_python result code)
  execute_process(COMMAND ${Python_EXECUTABLE} -P -c "${code}" ${ARGN}
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${result} "${answer}" PARENT_SCOPE)
endfunction()

# The environment's own prefix for conda or a venv, and /usr/local for the system's Python.
if(CMAKE_INSTALL_PREFIX_INITIALIZED_TO_DEFAULT)
  ask_python(prefix "import sysconfig; print(sysconfig.get_path('data'))")
  set_property(CACHE CMAKE_INSTALL_PREFIX PROPERTY VALUE "${prefix}")
endif()

if(NOT GR_PYTHON_DIR)
  ask_python(GR_PYTHON_DIR [[
import pathlib, site, sys
library = pathlib.Path(sys.argv[1], "lib")
folders = map(pathlib.Path, [*site.getsitepackages(), site.getusersitepackages()])
print(next((f.relative_to(library.parent) for f in folders if f.is_relative_to(library)), ""))
]] "${CMAKE_INSTALL_PREFIX}")
endif()
if(NOT GR_PYTHON_DIR)
  ask_python(GR_PYTHON_DIR "import sys; print('lib/python%d.%d/site-packages' % sys.version_info[:2])")
  message(WARNING "${Python_EXECUTABLE} does not search this prefix. After installing:\n"
    "  export PYTHONPATH=${CMAKE_INSTALL_PREFIX}/${GR_PYTHON_DIR}")
endif()
message(STATUS "Installing for ${Python_EXECUTABLE} under ${CMAKE_INSTALL_PREFIX}")

install(DIRECTORY apps/xengine blocks/xengine python/xengine kernels/xengine DESTINATION ${GR_PYTHON_DIR}
  PATTERN __pycache__ EXCLUDE PATTERN *.so EXCLUDE)

configure_file(cmake/xengine.in xengine @ONLY)
install(PROGRAMS ${PROJECT_BINARY_DIR}/xengine DESTINATION bin)

# importlib.metadata reads the version from here. The folder's name has none, so an upgrade replaces it.
ask_python(version "import sys, tomllib; print(tomllib.load(open(sys.argv[1], 'rb'))['project']['version'])"
  "${PROJECT_SOURCE_DIR}/pyproject.toml")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
file(WRITE ${PROJECT_BINARY_DIR}/PKG-INFO "Metadata-Version: 2.1\nName: gr-xengine\nVersion: ${version}\n")
install(FILES ${PROJECT_BINARY_DIR}/PKG-INFO DESTINATION ${GR_PYTHON_DIR}/gr_xengine.egg-info)
