# Install rules, the CMake package of the SDK, and CPack's .deb and tarball.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

install(TARGETS tdreduce tdreduce-server)
install(DIRECTORY client/cpp/include/ engine/include/ TYPE INCLUDE)
install(DIRECTORY proto/tdreduce TYPE INCLUDE FILES_MATCHING PATTERN "*.proto")
install(DIRECTORY docs/ TYPE DOC)
install(FILES CHANGELOG.md LICENSE README.md TYPE DOC)

# The SDK is static, so the libraries inside it are installed too. Only the first is public.
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/tdreduce)
function(tdreduce_export set name target)
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS ${target} EXPORT ${set})
  foreach(part IN LISTS ARGN)
    set_target_properties(tdreduce_${part} PROPERTIES EXPORT_NAME internal_${part})
    install(TARGETS tdreduce_${part} EXPORT ${set})
  endforeach()
  install(EXPORT ${set} NAMESPACE tdreduce:: FILE ${set}-targets.cmake DESTINATION ${package_dir})
endfunction()
tdreduce_export(tdreduce client tdreduce_client codec proto tensor)
tdreduce_export(tdreduce-local local tdreduce_client_local core cpu cuda engine local)

# With the CUDA runtime beside it, a user of the SDK needs no toolkit.
if(TDREDUCE_HAS_CUDA)
  set(runtime ${CMAKE_INSTALL_LIBDIR}/libtdreduce_cudart.a)
  install(FILES $<TARGET_FILE:CUDA::cudart_static>
    DESTINATION ${CMAKE_INSTALL_LIBDIR} RENAME libtdreduce_cudart.a)
  target_link_libraries(tdreduce_cuda INTERFACE
    $<INSTALL_INTERFACE:$<INSTALL_PREFIX>/${runtime}> ${CMAKE_DL_LIBS} rt)
endif()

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
  "libabsl-dev, libgrpc++-dev, libhwy-dev, libprotobuf-dev, protobuf-compiler-grpc")
if(TDREDUCE_QUICK)
  set(CPACK_INSTALL_SCRIPTS ${PROJECT_BINARY_DIR}/refuse-to-pack.cmake)
  file(CONFIGURE OUTPUT ${CPACK_INSTALL_SCRIPTS} CONTENT [[message(FATAL_ERROR
    "A quick build may not run on other machines. Configure with -DTDREDUCE_QUICK=OFF and build.")]])
endif()
include(CPack)
