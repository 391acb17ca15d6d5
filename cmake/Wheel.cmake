# The contents of the full wheel, for the build that pyproject.toml starts.

# The engine is linked once, into a library that the extension and both commands load.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(tdreduce_shared SHARED ${PROJECT_BINARY_DIR}/empty.cc)
set(parts local formats core cpu cuda engine tensor)
list(TRANSFORM parts PREPEND tdreduce_)
list(JOIN parts , parts)
target_link_libraries(tdreduce_shared PRIVATE $<LINK_LIBRARY:WHOLE_ARCHIVE,${parts}>)
# It exports what has `tdreduce` in its mangled name, and binds its own calls itself.
file(CONFIGURE OUTPUT engine.map CONTENT "{ global: *8tdreduce*; local: *; };\n")
target_link_options(tdreduce_shared PRIVATE
  LINKER:--version-script=${PROJECT_BINARY_DIR}/engine.map,-Bsymbolic-functions,--no-undefined)
set_target_properties(tdreduce_shared PROPERTIES OUTPUT_NAME tdreduce_engine
  LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,${parts} INSTALL_RPATH_USE_LINK_PATH ON)

# The shared library goes first in each link, which leaves nothing to be taken from the static
# ones. So the targets keep their dependencies, and are compiled just as in any other build.
foreach(target tdreduce_python tdreduce tdreduce-server)
  get_target_property(libraries ${target} LINK_LIBRARIES)
  set_target_properties(${target} PROPERTIES
    LINK_LIBRARIES "tdreduce_shared;${libraries}" INSTALL_RPATH_USE_LINK_PATH ON)
  target_link_options(${target} PRIVATE LINKER:--as-needed)
endforeach()

# scripts/wheel may put a C++ runtime beside the commands, where the extension does not look.
set_target_properties(tdreduce_python PROPERTIES INSTALL_RPATH $ORIGIN)
set_target_properties(tdreduce tdreduce-server PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/..")
install(TARGETS tdreduce_shared tdreduce_python DESTINATION tdreduce)
install(TARGETS tdreduce tdreduce-server DESTINATION tdreduce/_bin)
install(FILES client/python/commands.py DESTINATION . RENAME _tdreduce_commands.py)

add_custom_target(tdreduce_python_data ALL
  ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/client/python/generate.py
  ${PROJECT_BINARY_DIR}/python-data $<TARGET_FILE:protobuf::protoc>)
install(DIRECTORY ${PROJECT_BINARY_DIR}/python-data/ DESTINATION tdreduce)
