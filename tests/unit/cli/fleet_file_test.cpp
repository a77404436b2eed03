#include "cli/fleet_file.h"

#include <doctest/doctest.h>

#include <ostream>

#include "client/management_json.h"

namespace pssp::cli {
namespace {

// The requests, a line each, or else the problems.
std::string read_fleet(std::string_view text, const FleetOptions& options = {}) try {
  const Fleet fleet = parse_fleet(text, options);
  std::string lines;
  for (const std::string& problem : fleet.problems) lines += problem + '\n';
  if (!lines.empty()) return lines;
  for (const FleetMember& member : fleet.members)
    lines += client::provision_members(member.request).dump() + '\n';
  return lines;
} catch (const Failure& failure) {
  return failure.what();
}

TEST_CASE("a fleet reads the same however it was saved") {
  const std::string expected =
      R"({"clientId":"007","username":"007","kind":"device","publishTopics":["a/1","b/1"],"subscribeTopics":[]})"
      "\n";
  for (const char* text : {
           "client_id,kind,publish\n007,device,a/1;b/1\n",
           "Client ID;Kind;Publish Topics\r\n007;Device;a/1, b/1",
           "sep=;\rFleet of 2024;;\r\r;clientId;KIND;publish;\r;007 ;device;\"a/1\nb/1\";\r;;;;\r",
           "publish 1\tpublish 2\tclient-id\tusername\tkind\na/1\tb/1\t\u00a0007\t\tdevice\n",
           "client_id|kind|publish\nclient_id|kind|publish\n\"=\"\"007\"\"\"|device|a/1;b/1;\n",
           ("\r\n{\"clientId\":\"007\",\"kind\":\"device\",\"username\":null,"
            "\"publishTopics\":[\"a/1\",\"b/1\"]}\r\n\r\n"),
       }) {
    CHECK_MESSAGE(read_fleet(text) == expected, std::string(text));
  }
  CHECK(read_fleet("client_id,notes,publish\n007,any text,a/1;b/1", {"device", {"Notes"}}) == expected);
}

TEST_CASE("a fleet's columns mean what the flags of provision do") {
  CHECK(
      read_fleet("client_id,kind,shared,narrowable,not_before,expires\nw,worker,g=a/+,b/+,time:5,time:9") ==
      R"({"clientId":"w","username":"w","kind":"worker","publishTopics":[],"subscribeTopics":["b/+","a/+"],)"
      R"("deliveryGrants":[{"filter":"b/+","mode":"broadcast","narrowable":true,"notBefore":5},)"
      R"({"filter":"a/+","mode":"shared","shareGroup":"g","notBefore":5}],"expiresAt":9})"
      "\n");
}

TEST_CASE("a mistake in a fleet is named with its row") {
  for (const auto& [text, complaint] : std::initializer_list<std::pair<const char*, const char*>>{
           {"", "headed client_id"},
           {"client_id\n", "no principal"},
           {"client_id,publsh\na,b", "row 1: the column \"publsh\""},
           {"client_id,Client ID\na,b", "is there twice"},
           {"client_id\r\na\r\n\r\na", "row 4: a is in row 2 too"},
           {"client_id,publish\na,\"x\ny\"\n1.2E+11,x", "row 3: the client ID \"1.2E+11\""},
           {"client_id,publish\na,x,y", "row 2: \"y\" is in column 3, which has no heading"},
           {"client_id,publish\n,x", "row 2: the client ID is missing"},
           {"client_id,publish\na,x y", "row 2: \"x y\" may be one filter or several"},
           {"client_id,publish\na,N/A", "row 2: \"N/A\" may stand for no value"},
           {"client_id,publish\na,x/#/y", "row 2: \"x/#/y\" is no filter"},
           {"client_id,kind\na,administrator", "row 2: the kind"},
           {"client_id,expires\na,01/02/2030", "row 2: \"01/02/2030\" is no time"},
           {"client_id,publish\na,\"x\nb,y\n", "row 2: a double quote"},
           {"{\"clientId\":\"a\"}\n\n{\"clientId\":7}", "line 3: "},
           {R"({"clientId":"a","password":"p"})", "line 1: "},
           {R"({"clientId":"a","deliveryGrants":[{"filter":"x","mode":"shared"}]})",
            "line 1: a grant's mode"},
       }) {
    CHECK(doctest::String(read_fleet(text, {"device"}).c_str()) == doctest::Contains(complaint));
  }
}

}  // namespace
}  // namespace pssp::cli
