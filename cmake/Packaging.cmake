# Install rules, the CMake package of the SDK, and CPack's .deb and tarball.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tdreduce tdreduce-server)
install(DIRECTORY client/cpp/include/ engine/include/ TYPE INCLUDE)
install(DIRECTORY proto/tdreduce TYPE INCLUDE FILES_MATCHING PATTERN "*.proto")
install(DIRECTORY docs/ TYPE DOC)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)

# The SDK is static, so the libraries inside it are installed too. Only tdreduce::client is public.
set_target_properties(tdreduce_client PROPERTIES EXPORT_NAME client)
foreach(part codec proto tensor)
  set_target_properties(tdreduce_${part} PROPERTIES EXPORT_NAME internal_${part})
endforeach()
install(TARGETS tdreduce_client tdreduce_codec tdreduce_proto tdreduce_tensor EXPORT tdreduce)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tdreduce)
install(EXPORT tdreduce NAMESPACE tdreduce:: FILE tdreduce-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(tdreduce-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES client/cpp/tdreduce-config.cmake ${PROJECT_BINARY_DIR}/tdreduce-config-version.cmake
  DESTINATION ${package_dir})

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The tdreduce maintainers")
set(CPACK_PACKAGE_DESCRIPTION "The server, the command-line client, the C++ SDK and the protos.")
set(CPACK_PACKAGE_FILE_NAME tdreduce-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# Depends is read from the programs. The suggestions are what building against the SDK takes.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
  "libabsl-dev, libgrpc++-dev, libprotobuf-dev, protobuf-compiler-grpc")
include(CPack)
